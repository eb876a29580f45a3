"""Files that hold one image."""
