# EfficientDet-Lite0, COCO: AutoML's TensorFlow Lite export
version: 1
compat: tflite
model:
  input_size: {width: 320, height: 320}
  resize: letterbox_top_left  # as AutoML does; many apps stretch
  labels: coco90
preprocess:  # not the publisher's input to the byte: TensorFlow resizes floats, and does not round them
  channels: rgb
  mean: 127
  std: 128
  pad: 127
  interpolation: asymmetric
tensors:  # the inputs of TFLite_Detection_PostProcess; an integer dump needs each one's quantization
  boxes: {name: boxes}
  scores: {name: scores}
anchors:
  type: efficientdet
  strides: [8, 16, 32, 64, 128]
  anchor_scale: 3
  aspect_ratios: [1, 2, 0.5]
  scales_per_octave: 3
decode: {type: center_size, format: cycxhw}
scores: {activation: none}  # sigmoid, if the model was cut before its own
nms:
  method: fast
  score_threshold: 0
  iou_threshold: 0.5
  max_detections: 100
