"""The typed, frozen description of a detector, and how it is loaded."""
