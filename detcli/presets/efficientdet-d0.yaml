# EfficientDet D0, COCO: from TensorFlow's Object Detection API, whose anchors are not AutoML's
version: 1
compat: tensorflow
model:
  input_size: {width: 512, height: 512}
  resize: letterbox_top_left
  labels: coco90
preprocess:  # not the publisher's input to the byte: TensorFlow resizes floats, to sides that may be a pixel longer
  channels: rgb
  mean: [123.675, 116.28, 103.53]
  std: [58.395, 57.12, 57.375]
  pad: [123.675, 116.28, 103.53]
  interpolation: asymmetric
tensors:
  boxes: {name: boxes}
  scores: {name: scores}
anchors:
  type: multiscale
  strides: [8, 16, 32, 64, 128]
  anchor_scale: 4
  aspect_ratios: [1, 2, 0.5]
  scales_per_octave: 3
# The scales of the Model Zoo's checkpoint. The API's training config has y: 10, x: 10, h: 5, w: 5.
decode: {type: center_size, format: cycxhw, scales: {y: 1, x: 1, h: 1, w: 1}}
scores: {activation: sigmoid}
nms:
  method: regular
  score_threshold: 1e-8
  iou_threshold: 0.5
  max_detections: 100
  detections_per_class: 100
output: {clip: true}
