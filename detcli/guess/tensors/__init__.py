"""What the arrays are: their roles, layouts and columns."""
