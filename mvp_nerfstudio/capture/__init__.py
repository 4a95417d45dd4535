"""Captures: their layouts on disk, their photos and lenses, and choosing among their frames."""
