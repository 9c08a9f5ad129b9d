"""Runs a model on frames: one session, many sessions, many processes, and the stream."""
