"""Signs that a config does not fit its tensors. A check's fix is a suggestion, to be tried before it is offered."""
