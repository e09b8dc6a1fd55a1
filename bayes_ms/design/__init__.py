"""Turns a specification and data into arrays."""
