"""Bayesian multistate event-history models."""

from bayes_ms import datasets
from bayes_ms.assess.nonparametric import aalen_johansen, nelson_aalen
from bayes_ms.data.clocks import Clock, Since
from bayes_ms.data.graph import StateGraph
from bayes_ms.data.histories import Histories
from bayes_ms.errors import ConvergenceWarning, DataError, ModelError, SparseDataWarning
from bayes_ms.model import Model
from bayes_ms.predict.process import Process
from bayes_ms.predict.stated import Curve, Steps
from bayes_ms.results.fit import Fit, PriorDraws
from bayes_ms.results.mle import MLE
from bayes_ms.results.wald import wald
from bayes_ms.spec.baselines import Cox, Surface
from bayes_ms.spec.effects import Effect, Frailty
from bayes_ms.spec.markers import Marker
from bayes_ms.spec.priors import Horseshoe, Prior
from bayes_ms.spec.time_functions import Constant, Gompertz, Linear, Piecewise, Spline, Weibull

__all__ = [
    "MLE",
    "Clock",
    "Constant",
    "ConvergenceWarning",
    "Cox",
    "Curve",
    "DataError",
    "Effect",
    "Fit",
    "Frailty",
    "Gompertz",
    "Histories",
    "Horseshoe",
    "Linear",
    "Marker",
    "Model",
    "ModelError",
    "Piecewise",
    "Prior",
    "PriorDraws",
    "Process",
    "Since",
    "SparseDataWarning",
    "Spline",
    "StateGraph",
    "Steps",
    "Surface",
    "Weibull",
    "aalen_johansen",
    "datasets",
    "nelson_aalen",
    "wald",
]
