"""What the method adds to nerfstudio's viewer. `viewer_panel.py` puts these parts together."""
