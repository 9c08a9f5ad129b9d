"""Turns what `--model` names into a file: by finding, downloading or exporting it."""
