"""Whole-or-nothing writes, and the one guard on what may be replaced."""
