"""Runs ONNX graphs with PyTorch, whose ROCm and CUDA builds share one interface."""
