"""How codes become boxes: grids, anchors and decodes."""
