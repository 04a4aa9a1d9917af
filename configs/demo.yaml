version: 1
model: {input_size: 300x300, labels: coco90}
tensors:
  boxes: {name: boxes, quantization: {scale: 0.079027876, zero_point: 191}}
  scores: {name: scores, quantization: {scale: 0.00390625, zero_point: 0}}
anchors: {type: ssd, strides: [16, 32, 64, 128, 256, 512]}
decode: {type: center_size, format: cycxhw, scales: {y: 10, x: 10, h: 5, w: 5}}
scores: {background: 0, class_offset: -1}
nms: {method: regular, score_threshold: 0.62, iou_threshold: 0.6}
input: {path: ../sample_data/ssd, images: ../sample_data/photos}
