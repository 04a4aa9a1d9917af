# YOLOv3-tiny, COCO: Darknet's two heads, before its yolo layers
version: 1
compat: caffe  # a score must be above the threshold
model:
  input_size: {width: 416, height: 416}
  resize: letterbox
  rounding: down
  labels: coco80
preprocess:  # not the publisher's input to the byte: Darknet resizes floats, and does not round them
  channels: rgb
  mean: 0
  std: 255
  pad: 127.5
  interpolation: align_corners
tensors:
  fused:
    - {name: stride32, layout: CHW, stride: 32}
    - {name: stride16, layout: CHW, stride: 16}
  fields: [boxes, objectness, scores]
anchors:
  type: yolo
  sizes:
    - [[81, 82], [135, 169], [344, 319]]
    - [[10, 14], [23, 27], [37, 58]]  # the .cfg's mask 0,1,2; some copies have 1,2,3
decode: {type: yolo}
scores: {activation: sigmoid}
nms: {method: regular, score_threshold: 0.5, iou_threshold: 0.45}
