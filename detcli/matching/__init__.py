"""Pairs two sets of detections."""
