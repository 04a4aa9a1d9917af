# YOLOv8, YOLO11 or YOLO26, COCO: the usual export, one tensor of decoded boxes
version: 1
compat: torchvision
model:
  input_size: {width: 640, height: 640}
  resize: letterbox
  rounding: nearest  # padding, for Ultralytics 8.3
  labels: coco80
preprocess: {channels: rgb, mean: 0, std: 255, pad: 114}
tensors:
  fused: {name: output0, layout: CN}
  fields: [boxes, scores]
decode: {type: decoded, format: cxcywh, unit: pixels}  # normalized, in the TensorFlow Lite export
scores: {activation: none}
nms:
  method: regular
  multi_label: false
  score_threshold: 0.25
  iou_threshold: 0.7
  max_candidates: 30000
  max_detections: 300
output: {clip: true}
