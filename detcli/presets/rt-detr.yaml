# RT-DETR (Transformers), COCO: a decoded box and sigmoid logits for each query, and no NMS
version: 1
compat: torchvision
model:
  input_size: {width: 640, height: 640}
  labels: coco80
preprocess: {channels: rgb, mean: 0, std: 255, interpolation: antialias}
tensors:
  boxes: {name: pred_boxes}
  scores: {name: logits}
decode: {type: decoded, format: cxcywh, unit: normalized}
scores: {activation: sigmoid}
nms: {method: none, score_threshold: 0.5, max_detections: 300}  # as many as there are queries
