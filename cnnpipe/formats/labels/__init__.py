"""Files that say what images show."""
