"""Streams results in each format."""
