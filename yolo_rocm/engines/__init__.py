"""Knows tensors and devices, not YOLO."""
