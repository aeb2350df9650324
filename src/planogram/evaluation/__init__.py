"""Metrics, estimators, verdicts and experiments."""
