"""Draws tables and arrays that were computed elsewhere. Imported only when a plot is asked for."""
