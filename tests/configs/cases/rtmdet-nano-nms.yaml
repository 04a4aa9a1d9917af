model: {input_size: 320x320, resize: letterbox_top_left, labels: [person]}
tensors: {fused: {name: dets}, fields: [boxes, scores], class_ids: {name: labels}}
decode: {type: decoded, format: xyxy}
nms: {method: none, score_threshold: 0.05}
