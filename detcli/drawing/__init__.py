"""Pictures, fonts, plots and the gallery."""
