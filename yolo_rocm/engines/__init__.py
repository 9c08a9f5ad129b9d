"""Engines run ONNX graphs on devices. Nothing here is specific to YOLO."""
