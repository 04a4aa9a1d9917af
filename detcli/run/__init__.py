"""A model and photos into a result folder."""
