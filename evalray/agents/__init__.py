"""Agents: our own, the tool loop under it, and how any other is invoked."""
