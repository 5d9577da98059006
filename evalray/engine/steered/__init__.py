"""Runs that follow a steering: their order of work, and how far they may go."""
