"""Sends runs to clusters: Ray Jobs and KubeRay."""
