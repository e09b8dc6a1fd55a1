"""Sampling and optimisation. Only this package imports PyMC, PyTensor and nutpie."""
