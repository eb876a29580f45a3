"""Learning features from patches, without labels."""
