"""The part of a model after its last learned layers, and what running it on probes shows."""
