"""Trained models, and the predictions, evaluations and explanations that they give."""
