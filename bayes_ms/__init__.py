"""Bayesian multistate event-history models."""

from bayes_ms.data.clocks import Clock, Since
from bayes_ms.data.graph import StateGraph
from bayes_ms.data.histories import Histories
from bayes_ms.errors import ConvergenceWarning, DataError, ModelError, SparseDataWarning

__all__ = [
    "Clock",
    "ConvergenceWarning",
    "DataError",
    "Histories",
    "ModelError",
    "Since",
    "SparseDataWarning",
    "StateGraph",
]
