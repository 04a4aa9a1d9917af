# FCOS (torchvision), COCO: the head's distances, logits and centre-ness, all levels joined
version: 1
compat: torchvision
model:
  input_size: {width: 1344, height: 800}  # with the padding to a multiple of 32
  resize: letterbox_top_left
  rounding: down
  labels: coco90
  label_offset: -1  # a class_id is a COCO category id
preprocess:  # not the publisher's input to the byte: torchvision resizes floats, to a short side of 800
  channels: rgb
  mean: [123.675, 116.28, 103.53]
  std: [58.395, 57.12, 57.375]
  pad: [123.675, 116.28, 103.53]
tensors:
  boxes: {name: bbox_regression}
  scores: {name: cls_logits}
  objectness: {name: bbox_ctrness}
anchors:
  type: anchor_generator
  strides: [8, 16, 32, 64, 128]
  sizes: [[8], [16], [32], [64], [128]]
  aspect_ratios: [[1], [1], [1], [1], [1]]
decode: {type: distance}
scores: {activation: sigmoid, combine: geometric_mean}
nms:
  method: regular
  score_threshold: 0.2
  level_top_k: 1000
  iou_threshold: 0.6
  max_detections: 100
  space: image
  clip: true
