# BlazeFace: logits, six keypoints a face, and weighted NMS.
version: 1
extends: blazeface-short
input:
  path: ../sample_data/blazeface
  images: ../sample_data/photos
