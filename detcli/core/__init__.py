"""Arrays in, arrays out: the stages, as a readable NumPy engine that is the specification."""
