# From the preset ssd-mobilenet-v1: SSD MobileNet v1, COCO, uint8: TensorFlow Lite's starter model, as shipped
version: 1
compat: tflite
model:
  input_size: {width: 300, height: 300}
  labels: coco90
tensors:
  boxes: {name: boxes, quantization: {dtype: uint8, scale: 0.079027876, zero_point: 191}}
  scores: {name: scores, quantization: {dtype: uint8, scale: 0.00390625}}
anchors:
  type: ssd
  quantization: {dtype: uint8, scale: 0.0064530605}  # the model stores its anchors rounded
  strides: [16, 32, 64, 128, 256, 512]
decode: {type: center_size, scales: {x: 10, y: 10, w: 5, h: 5}, format: cycxhw}
scores: {background: 0, class_offset: -1}
nms:
  method: fast
  score_threshold: 1.0e-8
  iou_threshold: 0.6
  max_detections: 10
  detections_per_class: 100
input: {path: ssd, images: photos, sizes: annotations.json}
output: {display_threshold: 0.5}
