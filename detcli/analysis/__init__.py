"""Finding the right config, and saying why results are as they are."""
