# YOLO26 or YOLOv10, COCO: the end-to-end export, finished rows that need no NMS
# Ultralytics 8.4.190 writes it for nms=False. For its default export, [84, 8400], use yolov8.
version: 1
compat: torchvision
model:
  input_size: {width: 640, height: 640}
  resize: letterbox
  rounding: nearest
  labels: coco80
preprocess: {channels: rgb, mean: 0, std: 255, pad: 114}
tensors:
  fused: {name: output0}
  fields: [boxes, scores, class_ids]
decode: {type: decoded, format: xyxy, unit: pixels}  # normalized, in the TensorFlow Lite export
scores: {activation: none}
nms: {method: none, score_threshold: 0.25, max_detections: 300}
output: {clip: true}
