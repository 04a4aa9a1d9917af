compat: opencv
model: {input_size: 320x320, resize: letterbox, rounding: nearest, labels: coco80}
tensors:
  scores: [{name: cls_score0}, {name: bbox_pred0}, {name: cls_score1}]
  boxes: [{name: bbox_pred1}, {name: cls_score2}, {name: bbox_pred2}]
anchors: {type: points, strides: [8, 16, 32], shift: -0.5}
decode: {type: distance, bins: 8}
nms: {method: fast, score_threshold: 0.4, iou_threshold: 0.3}
