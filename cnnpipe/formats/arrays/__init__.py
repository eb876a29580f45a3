"""Files that hold many images in arrays."""
