"""Anchors: the value, and the generators that make it."""
