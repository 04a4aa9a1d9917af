# RetinaFace (the PyTorch port; MobileNet or ResNet): faces with five keypoints
version: 1
compat: caffe
model:
  input_size: {width: 640, height: 640}
  labels: [background, face]
preprocess:  # not the publisher's input to the byte: it runs each photo at its own size
  channels: bgr
  mean: [104, 117, 123]
  std: 1
tensors:
  boxes: {name: loc}
  scores: {name: conf}
  keypoints: {name: landms}
anchors:
  type: prior_box
  layers:
    - {stride: 8, step: 8, min_sizes: [16, 32]}
    - {stride: 16, step: 16, min_sizes: [64, 128]}
    - {stride: 32, step: 32, min_sizes: [256, 512]}
decode: {type: center_size, format: cxcywh, variances: [0.1, 0.1, 0.2, 0.2]}
scores: {activation: none, background: 0}  # softmax, if the model was cut before its own
keypoints: {count: 5, values: 2}
nms:
  method: regular
  score_threshold: 0.02
  iou_threshold: 0.4
  top_k: 5000
  max_detections: 750
  overlap: iou_plus_one
  space: image
output: {display_threshold: 0.6}
