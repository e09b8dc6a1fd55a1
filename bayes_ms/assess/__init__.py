"""Checks, scores and comparisons of fitted models."""
