# SSD MobileNet v1 with NMS in each class and a low threshold, as for COCO metrics.
version: 1
extends: ssd-mobilenet-v1
nms:
  method: regular
  score_threshold: 0.01
  max_detections: 100
input:
  path: ../sample_data/ssd
  images: ../sample_data/photos
