"""Numbers that published detectors are known by. boxes/families.py has what is known of each kind of decode."""

from collections.abc import Mapping
from functools import cache

from detcli.config.loading import load_config, preset_names
from detcli.config.schema import Config
from detcli.config.values import Variances

# Score columns
COCO_CLASSES = 80
COCO_CATEGORIES = 91  # COCO's category ids from 0, which is unused or the background
LABELS = {COCO_CLASSES: "coco80", 90: "coco90"}  # by their number; other counts are too common to mean anything

# Fused rows
NANODET_BINS = 8  # of a side's distribution (DFL)
BINS = (16, NANODET_BINS, 17)  # the others are YOLOv8's and GFL's
MASK_COEFFICIENTS = 32  # YOLACT's and Ultralytics'

# Grids
YOLO_ANCHORS = 3  # in a cell
YOLO_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
SQUARE_INPUTS = (320, 416, 512, 640, 800, 1024, 1280)

# Decodes and NMS
SSD_VARIANCES: Variances = (0.1, 0.1, 0.2, 0.2)
NO_VARIANCES: Variances = (1, 1, 1, 1)
VARIANCES = (SSD_VARIANCES, NO_VARIANCES, (0.1, 0.1, 0.1, 0.1))  # the last is Caffe's default
DETECTNET_UNIT = 35  # pixels, in which NVIDIA's DetectNet counts its distances
SCORE_THRESHOLD, LOW_SCORE_THRESHOLD = 0.25, 0.01  # Ultralytics' for use; Caffe's for evaluation
IOU_THRESHOLDS = (0.5, 0.45, 0.3, 0.6, 0.7, 0.4, 0.65)  # each list has the commonest first
ROTATED_IOU_THRESHOLDS = (*IOU_THRESHOLDS, 0.1, 0.2)
SOFT_IOU_THRESHOLDS, SOFT_SIGMAS = (0.3, 0.5, 0.45, 0.6, 0.4), (0.5, 1.0, 0.25, 0.3)
WEIGHTED_SCORE_THRESHOLDS = (0.5, 0.6, 0.7, 0.3, 0.2, 0.4)


@cache
def presets() -> Mapping[str, Config]:
    return {name: load_config(name) for name in preset_names()}
