compat: torchvision
model: {input_size: 640x640, resize: letterbox, rounding: padding}
tensors:
  fused:
    - {name: /model.21/m.0/Conv_output_0, layout: CHW, stride: 8}
    - {name: /model.21/m.1/Conv_output_0, layout: CHW, stride: 16}
    - {name: /model.21/m.2/Conv_output_0, layout: CHW, stride: 32}
  fields: [boxes, objectness, keypoints, scores]
anchors:
  type: yolo
  sizes:
    - [[4, 5], [8, 10], [13, 16]]
    - [[23, 29], [43, 55], [73, 105]]
    - [[146, 217], [231, 300], [335, 433]]
decode: {type: yolo, scale_x_y: 2, size: square}
scores: {activation: sigmoid, objectness_threshold: 0.3}
keypoints: {count: 4, origin: corner}
nms: {method: fast, score_threshold: 0, iou_threshold: 0.5}
