"""From scores to the candidates that are kept."""
