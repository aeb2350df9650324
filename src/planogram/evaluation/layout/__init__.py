"""Judging a layout policy from a log: the estimators, a model of the session, and the verdict."""
