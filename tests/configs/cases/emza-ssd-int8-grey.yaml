compat: caffe
model: {input_size: 160x120, labels: [background, face]}
tensors:
  boxes: {name: "StatefulPartitionedCall:0", quantization: {scale: 0.05714409, zero_point: 4}}
  keypoints: {name: "StatefulPartitionedCall:1", quantization: {scale: 0.1143098, zero_point: 2}}
  scores: {name: "StatefulPartitionedCall:2", quantization: {scale: 0.00390625, zero_point: -128}}
  ignore: ["StatefulPartitionedCall:3"]
anchors:
  type: prior_box
  layers:
    - {stride: 8, step: 8, min_sizes: [10, 16, 24], clip_sizes: true}
    - {stride: 16, step: 16, min_sizes: [32, 48], clip_sizes: true}
    - {stride: 32, step: 32, min_sizes: [64, 96], clip_sizes: true}
    - {stride: 64, step: 64, min_sizes: [128, 192, 256], clip_sizes: true}
decode: {type: center_size, format: cxcywh, variances: [0.1, 0.1, 0.2, 0.2]}
scores: {background: 0}
keypoints: {count: 5}
nms: {method: regular, score_threshold: 0.7, iou_threshold: 0.5, overlap: iou_plus_one, space: image}
