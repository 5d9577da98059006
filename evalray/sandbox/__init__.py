"""Places where commands run for one case: a folder, bubblewrap or a container."""
