"""Scores of pictures and splats, and the paper's protocol."""
