"""Event histories: who was at risk of what, when, with which covariate values."""
