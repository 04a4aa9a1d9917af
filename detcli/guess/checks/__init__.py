"""Signs that a config does not fit its tensors."""
