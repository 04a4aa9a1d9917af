# YOLOX Nano: one fused tensor, a grid in place of anchors, and a letterbox.
version: 1
extends: yolox
input:
  path: ../sample_data/yolox
  images: ../sample_data/photos
