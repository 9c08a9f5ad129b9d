"""Reads and rewrites ONNX graphs. Importing `onnx` is slow, so a cached run avoids this."""
