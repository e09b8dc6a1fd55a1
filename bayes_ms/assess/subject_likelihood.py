"""The log-likelihood of each subject under each draw. Every criterion reads it from here."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_ms import limits
from bayes_ms.data.histories import Histories
from bayes_ms.design.frailties import of_subjects
from bayes_ms.design.layout import Layout
from bayes_ms.design.model_design import Design
from bayes_ms.errors import ModelError, listing, unknown

if TYPE_CHECKING:
    import xarray as xr

    from bayes_ms.results.fit import Fit

BLOCK_FLOATS = 2**24
MARKERS = "markers"


class Block(NamedTuple):
    """Some subjects' log-likelihoods. `whole` is (draws, subjects).

    `parts` adds an axis, labelled by `names`: the likelihood of each transition taken alone, and
    of any markers. `given` is the log density of the measurements that `whole` conditions on.
    """

    ids: pd.Index
    whole: np.ndarray
    parts: np.ndarray | None
    names: tuple[str, ...]
    given: np.ndarray | None = None


def log_likelihood_blocks(
    fit: "Fit",
    data: Histories | None = None,
    ids: Any = None,
    *,
    parts: bool = False,
    of: str = "all",
) -> Iterator[Block]:
    """The subjects `ids` of `data`, by default all of the fit's own, a block at a time.

    Subjects' frailties and random effects are integrated out. Frailties of larger clusters are
    conditioned on. With `of="events"`, so are the measurements of markers.
    """
    layout = fit._layout
    check_has_density(layout)
    check_scope(of)
    data = fit._subjects("A log-likelihood") if data is None else data
    chosen = np.arange(data.n_subjects) if ids is None else positions_of(data, ids)
    conditioned = [own for own in layout.stated_effects if not of_subjects(own, data)]
    design = Design(data, conditioned, dict(layout.stated_baseline))  # type: ignore[arg-type]
    thetas = np.hstack([fit._theta.values.T, _cluster_frailties(fit, design)])
    size = max(1, BLOCK_FLOATS // (len(thetas) * len(layout.transitions)))
    designs = (design.restricted(chosen[i : i + size]) for i in range(0, len(chosen), size))
    if layout.markers:
        return (_joint_block(fit, own, thetas, parts, of) for own in designs)
    root = _subject_root(fit, data)
    return (_event_block(fit, own, thetas, root, parts) for own in designs)


def labelled_log_likelihood(fit: "Fit", ids: Any, of: str) -> "xr.DataArray":
    import xarray as xr

    blocks, posterior = log_likelihood_blocks(fit, ids=ids, of=of), fit.idata["posterior"]
    n = fit.model.data.n_subjects if ids is None else len(ids)
    remedy = "Ask for some subjects=; loo() and power_scale() work in parts."
    limits.check_memory("The log-likelihood", 2 * n * len(fit._flat()), remedy)
    found, values = zip(*((block.ids, block.whole) for block in blocks), strict=True)
    coords: Any = {dim: posterior[dim] for dim in ("chain", "draw")}
    shaped = np.hstack(values).reshape(*map(len, coords.values()), -1)
    coords["subject"] = np.concatenate(found)
    return xr.DataArray(shaped, coords, tuple(coords), "history")


def positions_of(data: Histories, ids: Any) -> np.ndarray:
    wanted = pd.Index(ids)
    if len(strangers := wanted[~wanted.isin(data.ids)]) or not len(wanted):
        raise ModelError(f"These ids are not in the data: {listing(strangers) or 'none given'}.")
    return np.flatnonzero(data.ids.isin(wanted))


def check_scope(of: str) -> None:
    if of not in ("all", "events"):
        raise ModelError(unknown("choice of of=", of, ("all", "events")))


def total_log_likelihood(fit: "Fit") -> np.ndarray:
    """Of all the data, for each draw. Under a Cox baseline it is the partial one."""
    data, layout = fit._subjects("A log-likelihood"), fit._layout
    latent = layout.markers or any(of_subjects(own, data) for own in layout.stated_effects)
    if latent and not is_partial(layout):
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


def _has_frailty(layout: Layout) -> bool:
    return bool(layout.frailties.blocks)


def _event_block(
    fit: "Fit", design: Design, thetas: np.ndarray, root: np.ndarray | None, parts: bool
) -> Block:
    from bayes_ms.assess.frailty_integrals import log_frailty_factor
    from bayes_ms.design.pointwise import Pointwise

    names = design.data.graph.transitions
    pointwise = Pointwise(design, fit._linear.refinement)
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
    return Block(design.data.ids, whole, terms if parts else None, names)


def _joint_block(fit: "Fit", design: Design, thetas: np.ndarray, parts: bool, of: str) -> Block:
    from bayes_ms.assess.marker_likelihood import JointLikelihood

    ids, names = design.data.ids, design.data.graph.transitions
    likelihood = JointLikelihood(design, thetas, fit._marker_scales, fit._linear.refinement)
    values = likelihood.evaluate(parts)
    markers, events = values[..., 0], values[..., 1]
    if of == "events":
        return Block(ids, events, values[..., 2:] if parts else None, names, markers)
    return Block(
        ids, markers + events, np.delete(values, 1, 2) if parts else None, (MARKERS, *names)
    )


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
