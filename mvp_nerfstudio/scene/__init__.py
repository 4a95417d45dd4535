"""From a capture to a splat: view choice, compaction, refinement and files."""
