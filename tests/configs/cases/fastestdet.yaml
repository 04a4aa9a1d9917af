compat: torchvision
model: {input_size: 352x352, labels: coco80}
tensors:
  fused: {name: "758", layout: CHW, stride: 16}
  fields: [objectness, boxes, scores]
anchors: {type: yolo, sizes: [[[352, 352]]]}
decode: {type: yolo, activation: tanh, size: sigmoid}
scores: {combine: {objectness: 0.6, classes: 0.4}}
nms: {method: fast, score_threshold: 0.65, iou_threshold: 0.45, overlap: iou_plus_one, space: image}
