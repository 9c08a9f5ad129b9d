"""Model files, families and graphs. Nothing here is specific to a device."""
