"""Ground truth. Every format is read into COCO's structures, which are in `coco.py`."""
