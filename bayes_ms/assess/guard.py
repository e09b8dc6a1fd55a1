"""Refuses to compare candidates whose likelihoods are of different things."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_ms.data.checks import opens_subject
from bayes_ms.data.histories import Histories
from bayes_ms.data.table import NONE
from bayes_ms.data.time import tolerance
from bayes_ms.errors import ModelError, counted, listing

if TYPE_CHECKING:
    from bayes_ms.model import Model


def check_comparable(models: Mapping[Any, "Model"]) -> None:
    (name, first), *others = models.items()
    for other, model in others:
        reason = (
            _other_process(first.data, model.data)
            or _other_likelihood(first, model)
            or _other_subjects(first.data, model.data)
            or _other_histories(first.data, model.data)
            or _other_strata(first, model)
        )
        if reason:
            raise ModelError(f"{name!r} and {other!r} cannot be compared: {reason}")


def check_same_measurements(models: Mapping[Any, "Model"]) -> None:
    """A score of markers and events together is a density of the measurements too."""
    (name, first), *others = models.items()
    for other, model in others:
        ours, theirs = (set(own.design.layout.markers.names) for own in (first, model))
        if ours != theirs:
            reason = f"only one models {listing(sorted(ours ^ theirs))}"
        elif odd := measured_differently(first, model):
            reason = f"their measurements of {listing(odd)} differ"
        else:
            continue
        raise ModelError(
            f"{name!r} and {other!r} cannot be compared on markers and events together: {reason}. "
            "Score them on the events alone, with of='events' in compare(), or in loo(), waic() "
            "or kfold() if you call those."
        )


def measured_differently(first: "Model", second: "Model") -> list[str]:
    ours, theirs = (_measurements(own, first.data.ids) for own in (first, second))
    pairs = ((name, own, theirs[name]) for name, own in ours.items() if name in theirs)
    return [n for n, a, b in pairs if a.shape != b.shape or not np.allclose(a, b, 1e-9, 1e-9)]


def _measurements(model: "Model", ids: pd.Index) -> dict[str, np.ndarray]:
    position, found = ids.get_indexer(model.data.ids), {}
    for own in model.design.markers.measurements:
        columns = np.array([own.y, own.visits.times, position[own.visits.subject]])
        found[own.marker.name] = columns[:, np.lexsort(columns)]
    return found


def subject_numbers(data: Histories, ids: pd.Index) -> np.ndarray:
    """For each interval, its subject's position in `ids`."""
    return ids.get_indexer(data.all_ids)[data.rows["subject"].to_numpy()]


def _other_process(a: Histories, b: Histories) -> str:
    if odd := set(a.graph.transitions) ^ set(b.graph.transitions):
        return f"their graphs differ. Only one has {listing(sorted(odd))}."
    if a.unit and b.unit and a.unit != b.unit:
        return (
            f"one is timed in {a.unit} and one in {b.unit}, and a log-likelihood depends on the "
            f"unit. Convert one's data with to_unit({a.unit!r}), and refit."
        )
    return ""


def _cox(model: "Model") -> dict[str, Any]:
    layout = model.design.layout
    return {layout.graph.transitions[own.index]: own.cox for own in layout.transitions if own.cox}


def _other_likelihood(first: "Model", second: "Model") -> str:
    a, b = _cox(first), _cox(second)
    if odd := a.keys() ^ b.keys():
        return (
            f"on {listing(sorted(odd))}, one has a partial likelihood (a Cox baseline) and the "
            "other a full likelihood. Give both the same kind of baseline."
        )
    for name in a:
        for aspect in ("clock", "strata", "ties"):
            if (ours := getattr(a[name], aspect)) != (theirs := getattr(b[name], aspect)):
                return (
                    f"their partial likelihoods use different risk sets on {name}: {aspect}="
                    f"{ours!r} against {theirs!r}. Use Piecewise or Spline baselines to compare "
                    "those."
                )
    return ""


def _other_subjects(a: Histories, b: Histories) -> str:
    only = [
        f"{listing(ids)} only in the {which}"
        for which, ids in (
            ("first", a.ids[~a.ids.isin(b.ids)]),
            ("second", b.ids[~b.ids.isin(a.ids)]),
        )
        if len(ids)
    ]
    remedy = "Fit both to the same ones, with data.subset(ids)."
    return f"they have different subjects ({'; '.join(only)}). {remedy}" if only else ""


def _stays(data: Histories, like: Histories) -> pd.DataFrame:
    """Unbroken times at risk, however covariates divide them, in the numbering of `like`."""
    rows = data.rows
    start, stop, to = (rows[name].to_numpy() for name in ("start", "stop", "destination"))
    opens = opens_subject(rows) | (np.roll(to, 1) != NONE) | (start > np.roll(stop, 1))
    closes = np.roll(opens, -1)
    states = np.array([*map(like.graph.states.index, data.graph.states)])
    stays = dict(
        subject=subject_numbers(data, like.ids)[opens],
        source=states[rows["source"].to_numpy()[opens]],
        to=np.where(to[closes] == NONE, NONE, states[to[closes]]),
        start=start[opens],
        stop=stop[closes],
    )
    return pd.DataFrame(stays)


def _other_histories(a: Histories, b: Histories) -> str:
    stays = [_stays(data, a) for data in (a, b)]
    events = [own[own["to"] != NONE].drop(columns="start") for own in stays]
    within = 10 * tolerance(a.rows["stop"].to_numpy())
    for what, tables in (("events", events), ("times at risk", stays)):
        ours, theirs = (
            own.assign(stay=own.groupby("subject").cumcount()).set_index(["subject", "stay"])
            for own in tables
        )
        same = ((ours - theirs).abs() <= within).all(axis=1)
        if not same.all():
            ids = a.ids[same.index[~same].get_level_values(0).unique()]
            return (
                f"the {what} differ for {counted(len(ids), 'subject')} ({listing(ids)}). Fit both "
                "to the same histories, in the same unit."
            )
    return ""


def _other_strata(first: "Model", second: "Model") -> str:
    """A Cox baseline's clock or strata can bear one name in both, and yet hold other values."""
    for name, cox in _cox(first).items():
        tables = []
        for data in (first.data, second.data):
            at = data.at_risk([data.graph.transition_index(name)])
            rows = data.rows.iloc[at]
            strata = data.values([cox.strata], at, [cox.strata])[cox.strata] if cox.strata else ""
            table = pd.DataFrame(
                dict(
                    subject=subject_numbers(data, first.data.ids)[at],
                    stratum=pd.Series(strata, range(len(at))).astype(str),
                    zero=data.at_zero(cox.clock, rows),
                    length=(rows["stop"] - rows["start"]).to_numpy(),
                )
            )
            by = table.groupby(["subject", "stratum"])
            tables.append(by.agg(zero=("zero", "first"), length=("length", "sum")))
        ours, theirs = tables
        if not ours.index.equals(theirs.index) or not np.allclose(ours, theirs, rtol=1e-9):
            return f"their Cox baselines' clock or strata make different risk sets on {name}."
    return ""
