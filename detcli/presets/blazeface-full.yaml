# MediaPipe BlazeFace, full range (dense or sparse): faces with six keypoints
version: 1
compat: mediapipe
model:
  input_size: {width: 192, height: 192}
  resize: letterbox
  labels: [face]
preprocess:  # not the publisher's input to the byte: each version of OpenCV rounds its warp differently
  channels: rgb
  mean: 127.5
  std: 127.5
  pad: 0
  interpolation: warp
tensors:
  boxes: {name: boxes}  # `Identity` in the sparse .tflite file
  scores: {name: scores}  # `Identity_1`
anchors:
  type: mediapipe
  strides: [4]
  min_scale: 0.1484375
  max_scale: 0.75
  interpolated_scale_aspect_ratio: 0
  fixed_anchor_size: true
decode: {type: linear, format: cxcywh, unit: pixels}
scores: {activation: sigmoid}
keypoints: {count: 6, values: 2}  # right eye, left eye, nose, mouth, right ear, left ear
nms: {method: weighted, score_threshold: 0.6, iou_threshold: 0.3}
