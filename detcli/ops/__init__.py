"""Stand-alone tensor operators."""
