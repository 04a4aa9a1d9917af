"""Where each role's numbers lie in a frame's arrays."""
