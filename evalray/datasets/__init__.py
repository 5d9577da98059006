"""Reading datasets, and the validated snapshot that a run works from."""
