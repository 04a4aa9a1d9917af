"""A board's files matched to the float model's tensors, their twins, by their values for the same photos."""
