"""The NMS settings that score best on annotated frames."""
