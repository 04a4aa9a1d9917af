# NanoDet-Plus, COCO: the ONNX export, one tensor of scores and DFL bins
version: 1
compat: torchvision
model:
  input_size: {width: 416, height: 416}
  labels: coco80
preprocess:  # not the publisher's input to the byte: each version of OpenCV rounds its warp differently
  channels: bgr
  mean: [103.53, 116.28, 123.675]
  std: [57.375, 57.12, 58.395]
  interpolation: warp
tensors:
  fused: {name: output}
  fields: [scores, boxes]
anchors: {type: points, strides: [8, 16, 32, 64], offset: 0}
decode: {type: distance, bins: 8}
scores: {activation: none}  # sigmoid for the PyTorch model, whose export adds it
nms:
  method: regular
  score_threshold: 0.05
  iou_threshold: 0.6
  max_detections: 100
  clip: true
