model: {input_size: 320x320, labels: coco80}
tensors: {boxes: {name: boxes}, scores: {name: scores}, class_ids: {name: labels}}
decode: {type: decoded, format: xyxy, unit: image_pixels}
nms: {method: none, score_threshold: 0.3}
