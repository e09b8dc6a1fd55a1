"""Saves fits to files, and loads them without running anything that a file holds."""
