"""Bayesian multistate event-history models."""

from bayes_ms import datasets
from bayes_ms.assess.basis_study import basis_sensitivity
from bayes_ms.assess.calibration import calibrate
from bayes_ms.assess.comparison import compare
from bayes_ms.assess.likelihood_tests import information_criteria, lr_test
from bayes_ms.assess.many_fits import FailedFitWarning
from bayes_ms.assess.nonparametric import aalen_johansen, nelson_aalen
from bayes_ms.assess.sensitivity import sensitivity
from bayes_ms.assess.sharing_study import compare_sharing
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
from bayes_ms.storage.files import FileError, load

__all__ = [
    "MLE",
    "Clock",
    "Constant",
    "ConvergenceWarning",
    "Cox",
    "Curve",
    "DataError",
    "Effect",
    "FailedFitWarning",
    "FileError",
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
    "basis_sensitivity",
    "calibrate",
    "compare",
    "compare_sharing",
    "datasets",
    "information_criteria",
    "load",
    "lr_test",
    "nelson_aalen",
    "sensitivity",
    "wald",
]
