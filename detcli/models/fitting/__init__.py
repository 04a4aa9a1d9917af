"""The config that reproduces a tail, section by section."""
