"""Joins a model to a device: prepares, compiles, caches and opens it."""
