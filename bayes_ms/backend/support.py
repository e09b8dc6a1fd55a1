"""Says what the likelihood alone leaves undetermined."""

import numpy as np

from bayes_ms.backend.optimise import LinearModel, refined
from bayes_ms.design.model_design import Design
from bayes_ms.errors import ModelError, listing
from bayes_ms.numerics.newton import Maximum

QUADRATURE_TOLERANCE = 1e-5


def maximum_likelihood(design: Design) -> tuple[LinearModel, Maximum]:
    layout = design.layout
    latent = {
        "a pooled effect": any(own.effect.by == "pooled" for own in layout.effects),
        "a Surface": any(term.smoothing for term in layout.terms),
        "a Marker's effect": bool(layout.markers),
        "a Frailty": bool(layout.frailties.blocks),
    }
    for name in (name for name, present in latent.items() if present):
        raise ModelError(
            f"mle() cannot estimate {name}, which exists only through a prior. Use fit()."
        )

    def solve(model: LinearModel) -> tuple[np.ndarray, Maximum]:
        maximum = model.maximum()
        return maximum.point, maximum

    model, maximum = refined(design, solve, QUADRATURE_TOLERANCE)
    if not maximum.converged:
        bare = (model.assembly.baseline_events > 0) & (model.baseline_exposure == 0)
        where = listing(np.array(layout.theta_labels)[bare].tolist())
        cause = f"{where} has events but no time at risk" if where else "its maximum was not found"
        raise ModelError(
            f"The likelihood has no finite maximum: {cause}. "
            "Use fewer cuts, knots or terms, or fit()."
        )
    return model, maximum


def undetermined(model: LinearModel, maximum: Maximum, free: np.ndarray | None = None) -> str:
    """Name what has no finite, unique estimate at a maximum over the `free` positions."""
    layout = model.design.layout
    weights = model.matrix[: layout.n_theta]
    loose = ~maximum.is_estimable((weights if free is None else weights[:, free]).toarray())
    events = np.bincount(model.assembly.event_transitions, minlength=len(layout.transitions))
    names = []
    for transition in layout.transitions:
        own = np.zeros(layout.n_theta, dtype=bool)
        for term in transition.terms:
            for start in term.starts[transition.index]:
                own[start : start + len(term.labels)] = True
        if not events[transition.index] and (transition.cox or loose[own].any()):
            name = layout.graph.transitions[transition.index]
            names.append(f"the baseline of {name}, which has no events")
        # The parts of a sum are never determined, and are not reported.
        if not events[transition.index] or len(transition.addends) > 1:
            loose[own] = False
    n_baseline = len(layout.parameters.labels.get("log_baseline", ()))
    for kind, part in (("baseline", slice(n_baseline)), ("coefficient", slice(n_baseline, None))):
        if labels := np.array(layout.theta_labels)[part][loose[part]].tolist():
            names.append(f"the {kind} of {listing(labels, most=10)}")
    return "; ".join(names)


def resting_on_prior(model: LinearModel, mode: np.ndarray) -> str:
    """Of the parameters that borrow from no others, those that the data leave open."""
    free = model.positions("plain", "bounded")
    return undetermined(model, model.maximum(free, mode), free)
