"""A model's own description into a config."""
