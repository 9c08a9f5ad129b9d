"""Sources to frames, and results to files."""
