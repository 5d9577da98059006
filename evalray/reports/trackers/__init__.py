"""Sends a run's figures, by step, to MLflow, TensorBoard or Weights & Biases."""
