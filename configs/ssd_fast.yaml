# SSD MobileNet v1 as shipped: fast NMS, the ten best boxes of each photo.
version: 1
extends: ssd-mobilenet-v1
input:
  path: ../sample_data/ssd
  images: ../sample_data/photos
