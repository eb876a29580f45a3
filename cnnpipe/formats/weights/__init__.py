"""Features that were learned elsewhere."""
