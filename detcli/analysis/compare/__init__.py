"""Whether two result sets agree, and how they differ."""
