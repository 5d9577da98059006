"""Workloads that measure evalray from the outside. Run them with `make bench`."""
