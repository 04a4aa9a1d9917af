"""Codes into boxes, keypoints and masks."""
