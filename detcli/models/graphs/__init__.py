"""A model as nodes and named tensors, whatever its format: to walk, to cut and to run in parts."""
