# From tiny.yaml.
version: 1
compat: tflite
model:
  input_size: {width: 64, height: 64}
  resize: letterbox
  labels: [red, blue]
preprocess: {mean: 0, std: 255, pad: 114}
tensors:
  fused: {name: output0, layout: CN}
  fields: [boxes, scores]
decode: {type: decoded, format: cxcywh}
scores: {}
nms:
  method: regular
  score_threshold: 0.5
  iou_threshold: 0.5
input: {path: tensors, images: ../squares}
