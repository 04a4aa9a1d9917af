# MobileNet-SSD for Caffe, Pascal VOC: the inputs of its DetectionOutput layer
version: 1
compat: caffe
model:
  input_size: {width: 300, height: 300}
  labels: voc
  label_offset: -1  # class 1 is the first name
preprocess: {channels: bgr, mean: 127.5, std: 127.50223128904756}
tensors:
  boxes: {name: mbox_loc, layout: flat}
  scores: {name: mbox_conf_flatten, layout: flat}
anchors:
  type: prior_box
  layers:
    - {stride: 16, min_sizes: [60], aspect_ratios: [2], flip: true}
    - {stride: 32, min_sizes: [105], max_sizes: [150], aspect_ratios: [2, 3], flip: true}
    - {stride: 64, min_sizes: [150], max_sizes: [195], aspect_ratios: [2, 3], flip: true}
    - {stride: 128, min_sizes: [195], max_sizes: [240], aspect_ratios: [2, 3], flip: true}
    - {stride: 256, min_sizes: [240], max_sizes: [285], aspect_ratios: [2, 3], flip: true}
    - {stride: 512, min_sizes: [285], max_sizes: [300], aspect_ratios: [2, 3], flip: true}
decode: {type: center_size, format: cxcywh, variances: [0.1, 0.1, 0.2, 0.2]}
scores: {activation: none, background: 0}
nms:
  method: regular
  score_threshold: 0.25
  iou_threshold: 0.45
  top_k: 100
  max_detections: 100
