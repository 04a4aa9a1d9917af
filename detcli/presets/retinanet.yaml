# RetinaNet (torchvision), COCO: the head's box codes and logits, all levels joined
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
anchors:
  type: anchor_generator
  strides: [8, 16, 32, 64, 128]
  sizes: [[32, 40, 50], [64, 80, 101], [128, 161, 203], [256, 322, 406], [512, 645, 812]]
  aspect_ratios: [[0.5, 1, 2], [0.5, 1, 2], [0.5, 1, 2], [0.5, 1, 2], [0.5, 1, 2]]
decode: {type: center_size, format: cxcywh, max_log_size: 4.1351666}  # log(1000 / 16)
scores: {activation: sigmoid}
nms:
  method: regular
  score_threshold: 0.05
  level_top_k: 1000
  iou_threshold: 0.5
  max_detections: 300
  space: image
  clip: true
