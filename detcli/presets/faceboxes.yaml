# FaceBoxes (the PyTorch port): faces, from priors that repeat within a cell
version: 1
compat: caffe
model:
  input_size: {width: 1024, height: 1024}
  labels: [background, face]
preprocess:  # not the publisher's input to the byte: it runs each photo at its own size
  channels: bgr
  mean: [104, 117, 123]
  std: 1
tensors:
  boxes: {name: loc}
  scores: {name: conf}
anchors:
  type: density_prior_box
  layers:
    - {stride: 32, step: 32, origin: corner, fixed_sizes: [32, 64, 128], densities: [4, 2, 1]}
    - {stride: 64, step: 64, origin: corner, fixed_sizes: [256], densities: [1]}
    - {stride: 128, step: 128, origin: corner, fixed_sizes: [512], densities: [1]}
decode: {type: center_size, format: cxcywh, variances: [0.1, 0.1, 0.2, 0.2]}
scores: {activation: none, background: 0}  # softmax, if the model was cut before its own
nms:
  method: regular
  score_threshold: 0.05
  iou_threshold: 0.3
  top_k: 5000
  max_detections: 750
  overlap: iou_plus_one
  space: image
output: {display_threshold: 0.5}
