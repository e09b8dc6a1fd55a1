"""Refits a time-varying effect under other knots and bases."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_ms.assess.sensitivity import Sensitivity, sensitivity
from bayes_ms.design.baseline_defaults import at_risk_on
from bayes_ms.errors import ModelError
from bayes_ms.spec.time_functions import Constant, Linear, Piecewise, Spline, TimeFunction

if TYPE_CHECKING:
    from bayes_ms.results.fit import Fit


def basis_sensitivity(
    fit: "Fit",
    term: str,
    bases: Mapping[str, TimeFunction] | None = None,
    *,
    times: ArrayLike | None = None,
    delta: float = 1,
    **options: Any,
) -> Sensitivity:
    """Whether a hazard ratio's course over time depends on the function that describes it.

    Parameters
    ----------
    fit
        The analysis as it stands.
    term
        A covariate, or a marker's name. The whole `Effect` that holds it is changed.
    bases
        Time functions by name. By default a constant, a line, steps, and splines with 4 and 9
        degrees of freedom, on the effect's own clock.
    times, delta
        As for `hazard_ratios`. By default the quartiles of the event times.
    options
        As for `sensitivity`.
    """
    if not hasattr(fit, "convergence"):
        raise ModelError(f"basis_sensitivity takes a Fit, not {type(fit).__name__}.")
    data, columns = fit._subjects("A sensitivity study"), fit._columns(term)
    chosen = [own for own in fit._layout.effects if set(columns) & set(own.coding.labels)]
    clocks = {shape.clock for own in chosen for shape in own.shapes if shape.clock} or {"time"}
    if len(clocks | {own.clock for own in (bases or {}).values() if type(own) is not Constant}) > 1:
        raise ModelError(f"Every basis of {term!r} must be on one clock, for its times to compare.")
    (clock,) = clocks
    if bases is None:
        bases = {
            "constant": Constant(),
            "linear": Linear(clock),
            "4 steps": Piecewise(clock, pieces=4),
            "spline, df 4": Spline(clock, df=4),
            "spline, df 9": Spline(clock, df=9),
        }
    if times is None:
        reach = [k for own in chosen for group in own.groups for k in group.transitions]
        readings, is_event, _ = at_risk_on(data, tuple(reach), clock)
        times = np.unique(np.quantile(readings.stop[is_event], [0.25, 0.5, 0.75]))

    def effects(basis: TimeFunction) -> list[Any]:
        stated: Any = fit._layout.stated_effects
        return [
            replace(effect, varying=basis)
            if any(effect is own.effect for own in chosen)
            else effect
            for effect in stated
        ]

    def ratios(own: "Fit") -> pd.DataFrame:
        return own.hazard_ratios(term, times=times, delta=delta)

    return sensitivity(
        fit,
        {name: dict(effects=effects(basis)) for name, basis in bases.items()},
        quantity=ratios,
        **options,
    )
