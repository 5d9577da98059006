"""The run folder: its format, its writers and its readers."""
