"""Refits a model under named alternatives, and finds where a conclusion tips."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_ms.assess.differences import differences
from bayes_ms.assess.many_fits import (
    FailedFitWarning,
    Folder,
    Runner,
    check_refittable,
    finished,
    refit_all,
    seeds,
)
from bayes_ms.design.effects import EffectLayout
from bayes_ms.display import Printable, Section, in_order
from bayes_ms.errors import ConvergenceWarning, ModelError, listing, unknown, warn
from bayes_ms.spec.baselines import Baseline
from bayes_ms.spec.effects import Effect
from bayes_ms.spec.priors import Horseshoe

if TYPE_CHECKING:
    from bayes_ms.model import Model
    from bayes_ms.results.fit import Fit

AS_FITTED = "as fitted"
LIMITS = ["estimate", "lower", "upper"]
TIPPING = ["from", "to", "before", "after", "at"]


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Printable):
    """What `sensitivity` returns.

    Attributes
    ----------
    table
        By alternative and row of the quantity: the estimate, its interval, the `conclusion`
        ("above", "below" or "unclear" of the `null`) and whether the fit converged.
    tipping
        Each change of conclusion. On a numeric grid it lies between neighbours, `at` the value
        where the interval's limit meets the null, by interpolation. Otherwise it is a change from
        the model as fitted.
    fits, failures
        By alternative: the fit, or why there is none.
    notes
        What each alternative changes.
    """

    table: pd.DataFrame
    tipping: pd.DataFrame
    fits: dict[Any, "Fit"]
    failures: dict[Any, str]
    notes: list[str]

    def plot(self, ax: Any = None) -> np.ndarray:
        """A panel for each row of the quantity, with its interval under each alternative."""
        from bayes_ms.plots.comparison import sensitivity_panels

        names = list(self.fits)
        return sensitivity_panels(self.table, self.tipping, names, _is_grid(names[1:]), ax)

    def _sections(self) -> list[Section]:
        tipping = [self.tipping.dropna(axis=1, how="all")] if len(self.tipping) else ["None."]
        return [
            ("Sensitivity", [self.table.drop(columns="null")]),
            ("Changes of conclusion", tipping if self.table["null"].notna().any() else []),
            ("Notes", self.notes),
        ]


def sensitivity(
    fit: "Fit | Model",
    alternatives: Mapping[Any, Any],
    *,
    term: str | None = None,
    quantity: Callable[["Fit"], pd.DataFrame] | None = None,
    null: float | None = None,
    executor: Executor | None = None,
    folder: Folder = None,
    random_seed: Any = 0,
    progressbar: bool = True,
    **options: Any,
) -> Sensitivity:
    """Refit under each alternative, and put the answers side by side.

    Parameters
    ----------
    fit
        The analysis as it stands. A `Model` is fitted first.
    alternatives
        By name, or by number for a grid: a prior for the coefficients, a baseline, a dict of
        arguments to `Model.replace`, or a whole `Model`. All else stays as it was fitted.
    term
        The term whose prior is replaced, and whose hazard ratios are shown. By default every term.
    quantity
        Takes a fit, and returns a table with the columns estimate, lower and upper, as `contrast`
        and a prediction's `summary` do. By default the hazard ratios.
    null
        The value that conclusions are about. By default 1 for ratios and 0 for their logs; a
        prediction has none.
    executor
        Any `concurrent.futures.Executor`. By default the fits run here, in turn.
    folder
        Where to keep each finished fit, so that the same call resumes an interrupted one.
    random_seed, options
        For `Model.fit`. The draws do not depend on the executor.
    """
    model: Any = getattr(fit, "model", fit)
    if not hasattr(model, "fit") or hasattr(fit, "n_parameters"):
        raise ModelError(f"sensitivity takes a Fit or a Model, not {type(fit).__name__}.")
    if not isinstance(alternatives, Mapping) or not alternatives or AS_FITTED in alternatives:
        raise ModelError(f"Give a dict of alternatives by name, with none named {AS_FITTED!r}.")
    check_refittable(fit)
    runner, (seed,) = Runner(executor, folder, progressbar), seeds(random_seed, 1)
    frozen = model.freeze()
    columns = _columns(frozen, term)
    models = {name: _changed(frozen, name, own, columns) for name, own in alternatives.items()}
    base: Any = fit
    if base is model:
        base = finished(model.fit(random_seed=seed, progressbar=progressbar, **options))

    def ratios(own: "Fit") -> pd.DataFrame:
        return own.hazard_ratios(term)

    tables = {AS_FITTED: _rows(quantity or ratios, base, null)}
    fits = {AS_FITTED: base} | refit_all(base, models, runner, seed, options)
    for name in list(fits)[1:]:
        try:
            tables[name] = _rows(quantity or ratios, fits[name], null)
        except Exception as error:
            runner.failures[name] = f"its quantity raised {type(error).__name__}: {error}"
    notes = runner.failure_notes()
    for note in notes:
        warn(note, FailedFitWarning)
    if poor := [name for name, table in tables.items() if not table["converged"].all()]:
        notes.append(f"Not converged: {listing(poor, most=20)}. See each fit's convergence.")
        warn(notes[-1], ConvergenceWarning)
    notes += _merged(differences({AS_FITTED: frozen} | models, priors=True), list(models))
    return Sensitivity(_stacked(tables), _tipping(tables), fits, runner.failures, notes)


def _stacked(tables: dict[Any, pd.DataFrame]) -> pd.DataFrame:
    # As objects, a grid's numbers stay numbers beside the text of "as fitted".
    names = pd.Index(list(tables), dtype=object, tupleize_cols=False, name="alternative")
    table = pd.concat(tables.values())
    levels = [table.index.get_level_values(i) for i in range(table.index.nlevels)]
    first = names.repeat([len(own) for own in tables.values()])
    return in_order(table.set_axis(pd.MultiIndex.from_arrays([first, *levels])))


def _merged(notes: list[str], names: list[Any]) -> list[str]:
    """One note for all the alternatives that change the same things."""
    by_change: dict[str, list[Any]] = {}
    for name, note in zip(names, notes, strict=True):
        change = note.removeprefix(f"From {AS_FITTED!r} to {name!r}. ")
        by_change.setdefault(change, []).append(name)
    return [f"Changed in {listing(own, most=20)}. {change}" for change, own in by_change.items()]


def _columns(model: "Model", term: str | None) -> set[str]:
    named = [
        pair
        for own in model.design.layout.effects
        for pair in zip(own.coding.labels, own.coding.terms, strict=True)
    ]
    if not (found := {pair[0] for pair in named if term is None or term in pair}) and term:
        raise ModelError(unknown("term", term, dict.fromkeys(own for _, own in named)))
    return found


def _changed(frozen: "Model", name: Any, alternative: Any, columns: set[str]) -> "Model":
    try:
        if isinstance(alternative, type(frozen)):
            return alternative
        if isinstance(alternative, Baseline):
            return frozen.replace(baseline=alternative)
        if isinstance(alternative, Mapping):
            for key in alternative.keys() - (known := ("data", "effects", "baseline", "visits")):
                raise ModelError(unknown("argument of Model.replace", key, known))
            return frozen.replace(**alternative)
        if not columns:
            raise ModelError("The model has no coefficients for this prior. Give a baseline.")
        layouts = {id(own.effect): own for own in frozen.design.layout.effects}
        effects = [
            _with_prior(layouts[id(own)], alternative, columns) if id(own) in layouts else own
            for own in frozen.design.layout.stated_effects
        ]
        return frozen.replace(effects=effects)
    except ModelError as error:
        raise ModelError(f"In the alternative {name!r}: {error}") from None


def _with_prior(layout: EffectLayout, prior: Any, columns: set[str]) -> Effect:
    effect, labels = layout.effect, set(layout.coding.labels)
    if not labels & columns:
        return effect
    if labels <= columns:
        return replace(effect, prior=prior)
    if isinstance(prior, Horseshoe) or not isinstance(effect.prior, Mapping):
        raise ModelError("A Horseshoe is for a whole effect. Give the term an Effect of its own.")
    changed = [k for k in effect.prior if (k[0] if isinstance(k, tuple) else k) in columns]
    return replace(effect, prior={**effect.prior, **dict.fromkeys(changed, prior)})


def _rows(quantity: Callable[["Fit"], Any], fit: "Fit", null: float | None) -> pd.DataFrame:
    given = quantity(fit)
    if not isinstance(given, pd.DataFrame) or not set(LIMITS) <= set(given.columns):
        raise ModelError(f"quantity= must return a data frame with the columns {listing(LIMITS)}.")
    table = given[LIMITS].assign(null=np.nan if null is None else null)
    if null is None and "p_direction" in given:
        # Of the tables of ratios and their logs, only the logs have a standard error.
        table["null"] = np.where(given["se"].notna(), 0.0, 1.0) if "se" in given else 1.0
    cases = [table["lower"] > table["null"], table["upper"] < table["null"], table["null"].notna()]
    conclusion = np.select(cases, ["above", "below", "unclear"], "")
    return table.assign(conclusion=conclusion, converged=fit.convergence.ok)


def _is_grid(names: list[Any]) -> bool:
    return len(names) > 1 and all(isinstance(n, Real) and not isinstance(n, bool) for n in names)


def _tipping(tables: dict[Any, pd.DataFrame]) -> pd.DataFrame:
    names, index = list(tables)[1:], tables[AS_FITTED].index
    grid = _is_grid(names)
    pairs = list(pairwise(sorted(names))) if grid else [(AS_FITTED, name) for name in names]
    rows = {
        name: dict(zip(own.index, own.to_dict("records"), strict=True))
        for name, own in tables.items()
    }
    at, found = [], []
    for i, key in enumerate(index):
        for a, b in pairs:
            before, after = rows[a].get(key), rows[b].get(key)
            if before and after and before["conclusion"] != after["conclusion"]:
                unplaced = [(before["conclusion"], after["conclusion"], np.nan)]
                changes = list(_crossings(a, b, before, after)) if grid else unplaced
                found += [(a, b, *change) for change in changes]
                at += [i] * len(changes)
    return pd.DataFrame(found, index[at], TIPPING)


def _crossings(a: Any, b: Any, before: Any, after: Any) -> Iterator[tuple[str, str, float]]:
    """Where a limit meets the null, on the way into doubt and on the way out of it."""
    null, old, new = before["null"], before["conclusion"], after["conclusion"]
    for side, left, right in ((old, old, "unclear"), (new, "unclear", new)):
        if side != "unclear":
            limit = "lower" if side == "above" else "upper"
            ends = np.array([before[limit], after[limit], null])
            first, last, target = np.log(ends) if (ends > 0).all() else ends
            yield left, right, float(a + (b - a) * (target - first) / (last - first))
