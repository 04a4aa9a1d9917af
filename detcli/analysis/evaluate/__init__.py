"""COCO's metrics. hotcoco computes them, and only `metrics.py` calls it; the rest lines up frames and classes.

`report.evaluate` scores a result set. `variants.Variants` scores several versions of the same frames' detections.
"""
