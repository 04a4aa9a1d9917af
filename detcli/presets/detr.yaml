# DETR, COCO: a decoded box and a softmax for each query, and no NMS
version: 1
compat: torchvision
model:
  input_size: {width: 800, height: 800}
  labels: coco90
  label_offset: -1  # a class_id is a COCO category id
preprocess:  # not the publisher's input to the byte: DETR keeps a photo's shape, with a short side of 800
  channels: rgb
  mean: [123.675, 116.28, 103.53]
  std: [58.395, 57.12, 57.375]
  interpolation: antialias
tensors:
  boxes: {name: pred_boxes}
  scores: {name: logits}
decode: {type: decoded, format: cxcywh, unit: normalized}
scores: {activation: softmax, background: [0, last]}  # COCO has no category 0; the last column is "no object"
nms: {method: none, multi_label: false, score_threshold: 0.5}
