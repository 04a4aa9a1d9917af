# SSD MobileNet v1, COCO, uint8: TensorFlow Lite's starter model, as shipped
version: 1
compat: tflite
model:
  input_size: {width: 300, height: 300}
  labels: coco90
preprocess:  # not the publisher's input to the byte: its examples resize in several ways, and this is OpenCV's
  channels: rgb
  mean: 128
  std: 128
tensors:
  boxes: {name: boxes, quantization: {dtype: uint8, scale: 0.079027876, zero_point: 191}}
  scores: {name: scores, quantization: {dtype: uint8, scale: 0.00390625, zero_point: 0}}
anchors:
  type: ssd
  strides: [16, 32, 64, 128, 256, 512]
  quantization: {dtype: uint8, scale: 0.0064530605, zero_point: 0}  # the model stores its anchors rounded
decode: {type: center_size, format: cycxhw, scales: {y: 10, x: 10, h: 5, w: 5}}
scores: {activation: none, background: 0, class_offset: -1}
nms:
  method: fast
  score_threshold: 1e-8
  iou_threshold: 0.6
  max_detections: 10
  detections_per_class: 100
output: {display_threshold: 0.5}
