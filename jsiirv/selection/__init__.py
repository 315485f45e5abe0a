"""Choosing among candidate laws by how they score on data."""
