"""COCO metrics of a result set. hotcoco computes them; this package lines up the ids, and reports."""
