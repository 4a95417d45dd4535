"""From pixel Gaussians to a finished splat: compaction, the backdrop, refinement and files."""
