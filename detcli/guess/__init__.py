"""What must be guessed from tensors: `init`, `doctor` and `inspect`."""
