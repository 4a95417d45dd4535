"""The adapters that nerfstudio runs. Saved runs name the config classes by module path: do not move them."""
