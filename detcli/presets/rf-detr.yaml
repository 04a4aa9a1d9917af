# RF-DETR, COCO: a decoded box and sigmoid logits for each query, and no NMS
version: 1
compat: torchvision
model:
  input_size: {width: 560, height: 560}  # Base. Nano has 384, Small 512, Medium 576 and Large 704
  labels: coco90
  label_offset: -1  # a class_id is a COCO category id
preprocess:  # not the publisher's input to the byte: it resizes floats, and does not round them
  channels: rgb
  mean: [123.675, 116.28, 103.53]
  std: [58.395, 57.12, 57.375]
tensors:
  boxes: {name: dets}
  scores: {name: labels}  # logits, despite the name
decode: {type: decoded, format: cxcywh, unit: normalized}
scores: {activation: sigmoid}
nms: {method: none, score_threshold: 0.5, max_detections: 300}
