"""Scores a model against labelled images."""
