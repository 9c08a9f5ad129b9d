"""Sources to frames."""
