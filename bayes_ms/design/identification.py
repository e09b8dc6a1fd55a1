"""Finds what the data cannot tell apart, before any fitting."""

from itertools import combinations

import numpy as np

from bayes_ms.data import overlap
from bayes_ms.data.risk_sets import varies_within_risk_sets
from bayes_ms.design.curves import Curve
from bayes_ms.design.layout import Layout, TransitionLayout
from bayes_ms.design.model_design import Design
from bayes_ms.errors import ModelError, listing
from bayes_ms.numerics.bases import Splines

COLLINEAR = 1e-6  # the share of a column's variance that the clocks leave unexplained
SAMPLE = 2_000  # rows that nearly always suffice to show that a column is no function of a clock


def check_clocks(design: Design) -> list[str]:
    """Refuse a baseline on two clocks that coincide, and describe those that nearly do."""
    names, weak = design.data.graph.transitions, list[str]()
    coinciding: dict[tuple[str, str], list[int]] = {}
    for transition in design.layout.transitions:
        terms = [t for t in transition.terms if len(t.shapes) == 1 and t.shapes[0].clock]
        for first, second in combinations(terms, 2):
            a, b = first.spec.clock, second.spec.clock
            # A shape that is shared more widely is learnt from the other transitions too.
            among = sorted({*first.group.transitions, *second.group.transitions})
            if a == b or not len(design.data.at_risk(among)):
                continue
            if (share := overlap.clock_overlap(design.data, among, a, b)) == 0:
                coinciding.setdefault((a, b), []).append(transition.index)
            elif share < overlap.WEAK:
                weak.append(
                    f"On {names[transition.index]}, the clocks {a!r} and {b!r} nearly coincide "
                    f"(overlap {share:.2g}), so the data say little of which of them carries a "
                    "pattern. See data.lexis()."
                )
    for (a, b), ks in coinciding.items():
        rest = [name for k, name in enumerate(names) if k not in ks]
        raise ModelError(
            f"The clocks {a!r} and {b!r} cannot be told apart on {listing(names[k] for k in ks)}: "
            "they differ by the same amount for everyone at risk, as when all enter the state at "
            "one time. "
            + (f"Give the part on {b!r} the argument on={rest}." if rest else "Keep only one.")
        )
    return weak


def inseparable_terms(design: Design) -> list[str]:
    """Describe the coefficients whose covariates are functions of the baseline's clocks."""
    verdicts = {id(curve): _reasons(curve) for curve in design.curves if curve.is_event.any()}
    found: dict[str, list[str]] = {}
    for effect in design.rows:
        for group in effect.groups:
            own = [c for c in design.curves if c.transition.index in group.transitions]
            by_curve = [
                verdicts[id(c)][_columns_of(c.transition, effect)] for c in own if id(c) in verdicts
            ]
            for term, reasons in zip(
                effect.coding.labels, zip(*by_curve, strict=True), strict=False
            ):
                if all(reasons):
                    found.setdefault(reasons[0], []).append(f"{term} | {group.label}")
    return [
        f"{listing(labels)} cannot be separated from the baseline: the covariate {reason}."
        for reason, labels in found.items()
    ]


def _columns_of(transition: TransitionLayout, wanted: object) -> slice:
    sizes = [len(effect.coding.labels) for effect, _ in transition.effects]
    i = next(i for i, (effect, _) in enumerate(transition.effects) if effect is wanted)
    return slice(sum(sizes[:i]), sum(sizes[: i + 1]))


def _reasons(curve: Curve) -> list[str]:
    """For each column, why it is a function of the clocks; empty if it is not, or is constant."""
    transition, reasons = curve.transition, [""] * curve.x.shape[1]
    clocks = [transition.cox.clock] if transition.cox else []
    clocks += dict.fromkeys(shape.spec.clock for shape in transition.baseline_shapes)
    suspects = np.flatnonzero(np.ptp(curve.x, axis=0) > 0)
    if len(clocks) > 1 and len(suspects):
        x = curve.x[:, suspects][curve.pattern]
        times = np.vstack(
            [[getattr(curve.readings[c], end) for c in clocks] for end in ("start", "stop")]
        )
        times = np.vstack([times[: len(clocks)].T, times[len(clocks) :].T])
        x, times = np.vstack([x, x]) - x.mean(axis=0), times - times.mean(axis=0)
        left = x - times @ np.linalg.lstsq(times, x)[0]
        for c in suspects[left.var(axis=0) < COLLINEAR * x.var(axis=0)]:
            reasons[c] = f"is a linear function of the clocks {listing(clocks)}"
    for clock in clocks:
        own, doubted = curve.readings[clock], suspects
        for rows in (slice(SAMPLE), slice(None)):
            if len(doubted) and curve.is_event[rows].any():
                x = curve.x[:, doubted][curve.pattern[rows]]
                doubted = doubted[
                    ~varies_within_risk_sets(
                        own.start[rows], own.stop[rows], curve.is_event[rows], x
                    )
                ]
        for c in doubted:
            reasons[c] = f"is the same for everyone at risk at each event on the clock {clock!r}"
    return reasons


def n_redundant(layout: Layout) -> int:
    """In how many ways a constant rate can move between added steps and leave every sum alone."""
    columns: dict[tuple[int, int], int] = {}
    sums = []
    for transition in (own for own in layout.transitions if len(own.addends) > 1):
        absorbing = [
            term
            for term, *others in transition.addends
            if not others and isinstance(basis := term.shapes[0].basis, Splines) and basis.stepwise
        ]
        for stratum in range(len(transition.stratification[1])):
            keys = [(id(term), stratum if term.spec.strata else 0) for term in absorbing]
            sums.append([columns.setdefault(key, len(columns)) for key in keys])
    incidence = np.zeros((len(sums), len(columns)))
    for row, own in zip(incidence, sums, strict=True):
        row[own] = 1
    return len(columns) - int(np.linalg.matrix_rank(incidence)) if columns else 0
