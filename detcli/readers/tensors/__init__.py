"""Dump files into arrays."""
