"""Artifacts on disk: layout, checks, publishing, resuming."""
