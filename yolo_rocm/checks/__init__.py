"""`benchmark`, `verify` and `doctor`: whether a model and a machine work, and how fast."""
