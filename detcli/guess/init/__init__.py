"""`init`: a new config."""
