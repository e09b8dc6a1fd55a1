"""The log-likelihood of each subject under each draw. Every criterion reads it from here."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from bayes_ms.data.histories import Histories
from bayes_ms.design.layout import Layout
from bayes_ms.design.model_design import Design
from bayes_ms.errors import ModelError
from bayes_ms.spec.effects import Frailty

if TYPE_CHECKING:
    from bayes_ms.results.fit import Fit

BLOCK_FLOATS = 2**24


class Block(NamedTuple):
    """Some subjects' log-likelihoods. `whole` is (draws, subjects).

    `parts` adds an axis, labelled by `names`: the likelihood of each transition taken alone.
    """

    ids: pd.Index
    whole: np.ndarray
    parts: np.ndarray | None
    names: tuple[str, ...]


def log_likelihood_blocks(
    fit: "Fit", data: Histories | None = None, ids: pd.Index | None = None, *, parts: bool = False
) -> Iterator[Block]:
    """The subjects `ids` of `data`, by default all of the fit's own, a block at a time.

    Subjects' frailties are integrated out. Those of larger clusters are conditioned on.
    """
    check_has_density(fit._layout)
    data = fit._subjects("A log-likelihood") if data is None else data
    return _event_blocks(fit, data, data.ids if ids is None else ids, parts)


def total_log_likelihood(fit: "Fit") -> np.ndarray:
    """Of all the data, for each draw. Under a Cox baseline it is the partial one."""
    data, layout = fit._subjects("A log-likelihood"), fit._layout
    if not is_partial(layout) and any(of_subjects(own, data) for own in layout.stated_effects):
        return np.asarray(sum(block.whole.sum(axis=1) for block in log_likelihood_blocks(fit)))
    likelihood = fit._linear.likelihood
    thetas = np.hstack([fit._theta.values.T, fit._flat(*["frailty"] * _has_frailty(layout))])
    return np.array([likelihood.value_and_gradient(theta)[0] for theta in thetas])


def is_partial(layout: Layout) -> bool:
    return any(transition.cox for transition in layout.transitions)


def check_has_density(layout: Layout) -> None:
    if is_partial(layout):
        raise ModelError(
            "LOO, WAIC and K-fold need each subject's own likelihood, and a Cox baseline has none: "
            "the partial likelihood ties a subject to everyone else at risk. Use a Piecewise or "
            "Spline baseline, or compare mle() results."
        )


def of_subjects(effect: object, data: Histories) -> bool:
    """Whether it is a frailty that each subject has alone."""
    return isinstance(effect, Frailty) and effect.cluster in ("id", data.all_ids.name)


def _has_frailty(layout: Layout) -> bool:
    return bool(layout.frailties.blocks)


def _event_blocks(fit: "Fit", data: Histories, ids: pd.Index, parts: bool) -> Iterator[Block]:
    from bayes_ms.assess.frailty_integrals import log_frailty_factor
    from bayes_ms.design.pointwise import Pointwise

    layout, names = fit._layout, data.graph.transitions
    conditioned = [own for own in layout.stated_effects if not of_subjects(own, data)]
    design = Design(data, conditioned, dict(layout.stated_baseline))  # type: ignore[arg-type]
    thetas = np.hstack([fit._theta.values.T, _cluster_frailties(fit, design)])
    root, refinement = _subject_root(fit, data), fit._linear.refinement
    chosen = np.flatnonzero(data.all_ids.isin(ids))
    size = max(1, BLOCK_FLOATS // (len(thetas) * len(names)))
    for first in range(0, len(chosen), size):
        own = _restricted(design, chosen[first : first + size])
        pointwise = Pointwise(own, refinement)
        terms, expected = (np.empty((len(thetas), *pointwise.shape)) for _ in range(2))
        for s, theta in enumerate(thetas):
            terms[s], expected[s] = pointwise.terms(theta)
        if root is None:
            terms -= expected
            whole = terms.sum(axis=2)
        else:
            events = pointwise.events
            whole = terms.sum(axis=2) + log_frailty_factor(events, expected, root)
            sd = np.linalg.norm(root, axis=2, keepdims=True)
            for k in range(len(names) * parts):
                terms[..., k] += log_frailty_factor(events[:, [k]], expected[..., [k]], sd[:, [k]])
        del expected
        yield Block(own.data.ids, whole, terms if parts else None, names)


def _restricted(design: Design, subjects: np.ndarray) -> Design:
    """The design on some subjects. A new one would refuse those who lack a state or a cluster."""
    data, own = design.data, copy.copy(design)
    kept = np.flatnonzero(np.isin(data.rows["subject"].to_numpy(), subjects))
    own.data = replace(data, rows=data.rows.iloc[kept].reset_index(drop=True))
    own.rows = {key: replace(r, pattern=r.pattern[kept]) for key, r in design.rows.items()}
    own.clusters = copy.copy(design.clusters)
    own.clusters.codes = [codes[kept] for codes in design.clusters.codes]
    return own


def _subject_root(fit: "Fit", data: Histories) -> np.ndarray | None:
    frailties = fit._layout.frailties
    own = [of_subjects(block.spec, data) for block in frailties.blocks for _ in block.groups]
    return frailties.by_transition(fit._frailty_root)[..., own] if any(own) else None


def _cluster_frailties(fit: "Fit", design: Design) -> np.ndarray:
    """Draws for the design's clusters. One that the fit never saw is drawn as a new cluster."""
    if not design.clusters.labels:
        return fit._flat()
    frailties, rng = fit._layout.frailties, np.random.default_rng(0)
    factors = [
        factor
        for block, factor in zip(
            frailties.blocks, frailties.factors(fit._frailty_root), strict=True
        )
        if not of_subjects(block.spec, design.data)
    ]
    fresh = []
    for factor, codes in zip(factors, design.clusters.codes, strict=True):
        z = rng.standard_normal((len(factor), codes.max() + 1, factor.shape[1]))
        fresh.append((z @ factor.mT).reshape(len(factor), -1))
    at = pd.Index(fit.model.design.clusters.labels).get_indexer(pd.Index(design.clusters.labels))
    return np.where(at >= 0, fit._flat("frailty")[:, at], np.hstack(fresh))
