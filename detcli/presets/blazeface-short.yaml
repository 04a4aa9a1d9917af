# MediaPipe BlazeFace, short range: faces with six keypoints
version: 1
compat: mediapipe
model:
  input_size: {width: 128, height: 128}
  resize: letterbox
  labels: [face]
preprocess:  # not the publisher's input to the byte: each version of OpenCV rounds its warp differently
  channels: rgb
  mean: 127.5
  std: 127.5
  pad: 0
  interpolation: warp
tensors:
  boxes: {name: boxes}  # `regressors` in the .tflite file
  scores: {name: scores}  # `classificators`
anchors:
  type: mediapipe
  strides: [8, 16, 16, 16]
  min_scale: 0.1484375
  max_scale: 0.75
  fixed_anchor_size: true
decode: {type: linear, format: cxcywh, unit: pixels}
scores: {activation: sigmoid}
keypoints: {count: 6, values: 2}  # right eye, left eye, nose, mouth, right ear, left ear
nms: {method: weighted, score_threshold: 0.5, iou_threshold: 0.3}
