"""Turns a plan into stored outcomes and scores."""
