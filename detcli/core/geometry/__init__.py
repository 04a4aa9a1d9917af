"""Boxes, their overlaps, and the way between the input and the photo."""
