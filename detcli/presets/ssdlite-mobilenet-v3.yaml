# SSDLite MobileNet v3 (small or large), COCO: from TensorFlow's Object Detection API
version: 1
compat: tflite
model:
  input_size: {width: 320, height: 320}
  labels: coco90
preprocess:  # not the publisher's input to the byte: TensorFlow resizes floats, and does not round them
  channels: rgb
  mean: 127.5
  std: 127.5
  interpolation: asymmetric
tensors:  # the inputs of TFLite_Detection_PostProcess; an integer dump needs each one's quantization
  boxes: {name: boxes}
  scores: {name: scores}
anchors: {type: ssd, strides: [16, 32, 64, 128, 256, 512], min_scale: 0.2, max_scale: 0.95}
decode: {type: center_size, format: cycxhw, scales: {y: 10, x: 10, h: 5, w: 5}}
scores: {activation: none, background: 0, class_offset: -1}  # sigmoid, if the model was cut before its own
nms:
  method: regular
  score_threshold: 1e-8
  iou_threshold: 0.6
  max_detections: 100
  detections_per_class: 100
