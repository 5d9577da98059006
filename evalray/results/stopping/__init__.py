"""Stopping a run once its answer is settled, and reading a run that was stopped."""
