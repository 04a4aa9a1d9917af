"""Boxes, their overlaps, and the transform between the input and the photo."""
