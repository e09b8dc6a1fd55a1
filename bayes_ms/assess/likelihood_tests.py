"""Likelihood-ratio tests, AIC and BIC, of estimates or of published log-likelihoods."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from bayes_ms.assess.differences import differences
from bayes_ms.assess.guard import check_comparable
from bayes_ms.assess.noted import NotedTable
from bayes_ms.display import Printable, Section, number
from bayes_ms.errors import ModelError, SparseDataWarning, counted, listing, unknown, warn

if TYPE_CHECKING:
    from bayes_ms.results.mle import MLE

EVENTS_PER_PARAMETER = 5
ROUNDING = 1e-3  # by which a maximum can fall short of a nested one's
UNCHECKED = "These are stated figures: that they are of the same data and likelihood is not checked"

type Candidate = MLE | tuple[float, int]


@dataclass(frozen=True, repr=False)
class LikelihoodRatioTest(Printable):
    """What `lr_test` returns. `notes` says what differs between the models."""

    statistic: float
    df: int
    p_value: float
    notes: list[str]

    def _sections(self) -> list[Section]:
        line = f"Statistic {number(self.statistic)} on {self.df} df, p = {self.p_value:.3g}."
        return [("Likelihood-ratio test", [line]), ("Notes", self.notes)]


def lr_test(smaller: Candidate, larger: Candidate) -> LikelihoodRatioTest:
    """Test a model against a larger one that contains it.

    Each is a result of `mle()`, or a pair of a log-likelihood and a number of parameters. Nesting
    is verified from the designs, and the degrees of freedom are the difference of their ranks.
    """
    figures, estimates = _figures(dict(smaller=smaller, larger=larger))
    (low, few), (high, many) = figures.values()
    notes = [f"{UNCHECKED}, nor that the models are nested."]
    if estimates:
        notes = _checked(estimates)
        notes += _nested(estimates["smaller"], estimates["larger"], notes[0])
    if many <= few:
        raise ModelError(
            f"The second model must have more parameters than the first, not {many} against {few}."
        )
    if high < low - ROUNDING:
        raise ModelError(
            f"The larger model has the lower log-likelihood ({high:.3f} against {low:.3f}), so it "
            "does not contain the smaller, or its maximum was not found."
        )
    statistic = max(0.0, 2 * (high - low))
    p_value = float(special.chdtrc(many - few, statistic))
    return LikelihoodRatioTest(statistic, many - few, p_value, notes)


def information_criteria(
    candidates: Mapping[Any, Candidate], *, n_subjects: int | None = None, sort_by: str = "aic"
) -> NotedTable:
    """AIC and BIC, best first. The models need not be nested.

    Parameters
    ----------
    candidates
        By name: results of `mle()`, or pairs of a log-likelihood and a number of parameters.
    n_subjects
        The n of BIC, for pairs. Without it they get no BIC.
    sort_by
        "aic" or "bic".
    """
    check_candidates(candidates, 1)
    figures, estimates = _figures(candidates)
    notes = [f"{UNCHECKED}."]
    if estimates:
        notes, n = _checked(estimates), next(iter(estimates.values())).model.data.n_subjects
        if n_subjects not in (None, n):
            raise ModelError(f"The data have {counted(n, 'subject')}. Leave n_subjects= out.")
        notes += [f"{name!r}: {note}" for name, own in estimates.items() for note in own.notes]
        n_subjects = n
    if n_subjects is not None and not (isinstance(n_subjects, Integral) and n_subjects > 0):
        raise ModelError(f"n_subjects must be a positive whole number, not {n_subjects!r}.")
    costs = dict(aic=2.0) | (dict(bic=math.log(n_subjects)) if n_subjects else {})
    if sort_by not in costs:
        raise ModelError(unknown("criterion", sort_by, costs) + " BIC needs n_subjects=.")
    table = pd.DataFrame(figures.values(), list(figures), ["log_likelihood", "n_parameters"])
    for name, cost in costs.items():
        table[name] = cost * table["n_parameters"] - 2 * table["log_likelihood"]
        table[f"{name}_diff"] = table[name] - table[name].min()
    table = table.sort_values(sort_by, kind="stable")
    return NotedTable(table, "Information criteria: lower is better", notes)


def check_candidates(candidates: object, least: int) -> None:
    if not isinstance(candidates, Mapping) or len(candidates) < least:
        raise ModelError(f"Give a dict of at least {counted(least, 'candidate')}, by name.")


def _figures(candidates: Mapping[Any, Any]) -> tuple[dict[Any, Any], dict[Any, "MLE"]]:
    figures, estimates = {}, {}
    for name, own in candidates.items():
        match own:
            case _ if hasattr(own, "n_parameters"):
                figures[name], estimates[name] = (own.log_likelihood, own.n_parameters), own
            case (Real() as value, Integral() as n) if math.isfinite(value) and int(n) >= 0:
                figures[name] = float(value), int(n)
            case _:
                shown = repr(own) if isinstance(own, Real | tuple | list) else type(own).__name__
                raise ModelError(
                    f"{name!r} must be a result of mle(), or a pair of a finite log-likelihood and "
                    f"a whole number of parameters, not {shown}."
                )
    if 0 < len(estimates) < len(figures):
        raise ModelError(
            "Stated figures cannot be checked against mle() results: other programs' "
            "log-likelihoods can hold other constants. To vouch for them, give pairs for all."
        )
    return figures, estimates


def _checked(estimates: dict[Any, "MLE"]) -> list[str]:
    models = {name: own.model for name, own in estimates.items()}
    check_comparable(models)
    return differences(models, priors=False)


def _nested(smaller: "MLE", larger: "MLE", difference: str) -> list[str]:
    """Refuse models that are not nested, and warn where few events inform the test."""
    from bayes_ms.assess.nesting import outside

    lacking, added = outside(smaller, larger)
    if lacking and not added:
        raise ModelError("The second model is nested in the first. Give the smaller one first.")
    if lacking:
        raise ModelError(
            f"The models are not nested: the larger cannot reproduce {listing(lacking)}. "
            f"{difference} Use information_criteria or compare."
        )
    if not added:
        raise ModelError("The two models allow the same intensities, so there is nothing to test.")
    reasons = [*_sparse(larger, set(added)), *larger.notes]
    notes = [f"The chi-squared reference is doubtful. {' '.join(reasons)}"] * bool(reasons)
    for note in notes:
        warn(note, SparseDataWarning)
    return notes


def _sparse(larger: "MLE", added: set[str]) -> list[str]:
    """Names the transitions on which something is tested with few events for each parameter."""
    layout, linear = larger._layout, larger._linear
    labels = [text for name in linear.slices for text in layout.parameters.labels[name]]
    acts = np.zeros((len(layout.transitions), layout.n_theta))
    for own in layout.transitions:
        for term in own.terms:
            for start in term.starts[own.index]:
                acts[own.index, start : start + len(term.labels)] = 1
        for effect, g in own.effects:
            for start in effect.starts[:, g]:
                acts[own.index, start : start + effect.shapes[g].basis.size] = 1
    acts = (acts @ abs(linear.matrix) > 0)[:, [text in added for text in labels]]
    events = larger.model.data.summary()["events"]
    # Transitions that share a parameter pool their events, and share its cost by them.
    supply = np.maximum(events.to_numpy() @ acts, 1e-9)
    few = events[acts @ (EVENTS_PER_PARAMETER / supply) > 1]
    named = listing((f"{name} ({counted(n, 'event')})" for name, n in few.items()), quote=False)
    text = f"Under {EVENTS_PER_PARAMETER} events inform each tested parameter on {named}."
    return [text] * bool(len(few))
