"""Why an object is missing from a frame, or there twice."""
