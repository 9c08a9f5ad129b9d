"""Knows YOLO, not devices."""
