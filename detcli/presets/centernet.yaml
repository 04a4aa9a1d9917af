# CenterNet (Objects as Points), COCO: a heat map of logits, with centre offsets and sizes
version: 1
compat: torchvision
model:
  input_size: {width: 512, height: 512}
  resize: letterbox
  labels: coco80
preprocess:  # not the publisher's input to the byte: each version of OpenCV rounds its warp differently
  channels: bgr
  mean: [104.04, 113.985, 119.85]
  std: [73.695, 69.87, 70.89]
  pad: 0
  interpolation: warp
tensors:
  boxes: {name: reg, layout: CHW, stride: 4}
  sizes: {name: wh, layout: CHW, stride: 4}
  scores: {name: hm, layout: CHW, stride: 4}
anchors: {type: points, offset: 0}
decode: {type: linear, format: cxcywh}  # type: grid where the sizes go through exp; format: cycxhw where y is first
scores: {activation: sigmoid}
nms: {method: none, local_peaks: true, score_threshold: 0.3, max_detections: 100}
