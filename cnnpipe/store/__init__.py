"""Artifacts on disk: chunking, checks, publishing, resuming."""
