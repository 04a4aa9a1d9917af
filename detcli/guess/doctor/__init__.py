"""`doctor`: a config's faults, and their fixes."""
