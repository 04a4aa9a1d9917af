compat: torchvision
model: {input_size: 352x352, labels: coco80}
tensors:
  fused:
    - {name: "770", layout: HWC, group_by: field, stride: 16}
    - {name: "772", layout: HWC, group_by: field, stride: 32}
  fields: [boxes, objectness, scores]
anchors:
  type: yolo
  sizes:
    - [[12.64, 19.39], [37.88, 51.48], [55.71, 138.31]]
    - [[126.91, 78.23], [131.57, 214.55], [279.92, 258.87]]
decode: {type: yolo, activation: none, scale_x_y: 2, size: square}
scores: {shared: true}
nms: {method: regular, multi_label: false, score_threshold: 0.3, iou_threshold: 0.4}
