"""The Multi-view Pyramid Transformer and its weights."""
