"""Files into arrays, labels, sizes and results."""
