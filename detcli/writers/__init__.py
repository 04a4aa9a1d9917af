"""The formats of results and anchors."""
