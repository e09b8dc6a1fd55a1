"""States a model in words."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from bayes_ms.data.histories import Histories
from bayes_ms.design.baselines import Term
from bayes_ms.design.effects import EffectLayout
from bayes_ms.design.formulas import Coding
from bayes_ms.design.layout import Layout
from bayes_ms.design.marker_data import Measurements
from bayes_ms.design.markers import CONCENTRATION
from bayes_ms.design.shapes import Shape
from bayes_ms.display import Block, Section, number
from bayes_ms.errors import counted
from bayes_ms.spec.families import FAMILIES
from bayes_ms.spec.priors import Horseshoe
from bayes_ms.spec.sharing import Group
from bayes_ms.spec.time_functions import Flexible, Linear, Piecewise, Spline

SHARING = {
    "transition": "one coefficient for each transition",
    "source": "one coefficient for each source state, shared by its exits",
    "destination": "one coefficient for each state entered, from wherever",
    "all": "one coefficient shared by the transitions",
    "pooled": "one coefficient for each transition, pooled within source states and over them",
}


def size_text(data: Histories) -> str:
    events = int((data.rows["destination"] >= 0).sum())
    unit = f", time in {data.unit}" if data.unit else ""
    return f"{counted(data.n_subjects, 'subject')}, {counted(events, 'event')}{unit}"


def reference_text(coding: Coding) -> str:
    def text(name: str, value: object) -> str:
        if name in coding.levels:
            return f"{name} = {value}" if name in coding.stated else f"{name} averaged"
        plain = name in coding.stated or name in coding.labels
        return f"{name} = {number(coding.typical[name])}" if plain else f"{name} averaged"

    return ", ".join(text(name, coding.typical[name]) for name in coding.formula.columns)


def describe(
    layout: Layout, data: Histories, size: str | None = None, measured: Sequence[Measurements] = ()
) -> list[Section]:
    names = layout.graph.transitions
    clocks = dict.fromkeys(clock for own in layout.transitions for clock in own.shapes)
    head = [f"Transitions: {', '.join(names)}"] + [
        f"Clock {clock}: {data.clock_origin(clock)}"
        + f", in {data.clock_unit(clock)}" * bool(data.clock_unit(clock))
        for clock in clocks
    ]
    baselines: list[Block] = []
    for own in layout.transitions:
        if own.cox:
            text = f"Cox on {own.cox.clock}, {own.cox.ties} ties"
            strata = f", a baseline for each {own.cox.strata}" if own.cox.strata else ""
            baselines.append(f"{names[own.index]}: {text}{strata}.")
        elif len(own.terms) > 1:
            products = (
                " * ".join(f"[{_clocks(term)}]" for term in addend) for addend in own.addends
            )
            baselines.append(f"{names[own.index]} = {' + '.join(products)}")
    baselines += [
        f"{term.name(term.group.label, None)}: {'; '.join(_term(term))}." for term in layout.terms
    ]
    frailties: list[Block] = []
    for block in layout.frailties.blocks:
        priors: Any = block.spec.prior
        for group in block.groups:
            text = f"By {block.spec.cluster}, on {group.applies_to}"
            frailties.append(f"{text}: normal, with SD ~ {priors[group.label]}.")
        if len(block.groups) > 1:
            frailties.append(f"Their correlations ~ LKJ({number(block.spec.concentration)}).")
    return [
        (f"Model: {size or size_text(data)}", head),
        ("Baselines, at the effects' references", baselines),
        *(
            (f"Effect of {effect.effect.formula}", list(_effect(effect)))
            for effect in layout.effects
        ),
        *(
            (f"Marker {marker.name}", list(_marker(marker, measured)))
            for marker in layout.markers.markers
        ),
        ("Frailties", frailties),
    ]


def _marker(marker: Any, measured: Sequence[Measurements]) -> Iterator[Block]:
    yield f"{marker.formula}, with {marker.time} on the clock time and in its unit."
    for visits in (own.visits for own in measured if own.marker.name == marker.name):
        subjects = counted(len(set(visits.subject.tolist())), "subject")
        skipped = f"; {counted(visits.n_skipped, 'missing value')} skipped" * bool(visits.n_skipped)
        yield f"{counted(len(visits.times), 'measurement')} of {subjects}{skipped}."
    yield f"All markers' random effects have correlations ~ LKJ({number(CONCENTRATION)})."
    rows = [(term, "fixed effect", prior) for term, prior in marker.prior.items()]
    rows += [(term, "random SD", prior) for term, prior in marker.spread.items()]
    yield _prior_table([*rows, ("residual", "SD", marker.sigma)])


def _prior_table(rows: Sequence[tuple[str, str, object]]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=["term", "of", "prior"])
    return table.astype(str).set_index(["term", "of"])


def _clocks(term: Term) -> str:
    return " x ".join(shape.clock or "constant" for shape in term.shapes)


def _numbers(values: Iterable[float] | None) -> str:
    return ", ".join(map(number, values or ())) or "none"


def _shape(shape: Shape) -> str:
    spec = shape.spec
    if isinstance(spec, Piecewise):
        text = f"Piecewise on {spec.clock}, cuts {_numbers(spec.cuts)}"
    elif isinstance(spec, Spline):
        text = f"Spline of degree {spec.degree} on {spec.clock}, knots {_numbers(spec.knots)}"
    elif isinstance(spec, Linear):
        return (
            f"{type(spec).__name__} on {spec.clock}, with its level at {number(spec.centre or 0)}"
        )
    else:
        return "Constant"
    return text + ", independent" * (not spec.smooth and shape.basis.size > 1)


def _shared(group: Group) -> list[str]:
    return [f"for {group.applies_to}"] * (len(group.transitions) > 1)


def _term(term: Term) -> Iterator[str]:
    spec: Any = term.spec
    if term.smoothing is not None:
        yield f"interaction, a random walk in both clocks with step SD ~ {term.smoothing}"
        return
    yield from (_shape(term.shapes[0]), *_shared(term.group))
    if spec.strata:
        yield f"one for each {spec.strata}"
    independent = isinstance(spec, Flexible) and not spec.smooth
    if term.leading:
        rate = "rate" if FAMILIES[spec.prior.family].positive else "log rate"
        yield f"{'each ' if independent else 'mean ' * term.shapes[0].walks}{rate} ~ {spec.prior}"
        yield from (
            f"log ratio of {name} ~ {prior}" for name, prior in (spec.ratio_prior or {}).items()
        )
    elif independent:
        yield f"each log ratio to the first ~ {spec.prior}"
    if term.shapes[0].walks:
        yield f"random walk with step SD ~ {spec.smoothing}"
    if isinstance(spec, Linear):
        yield f"{term.shapes[0].labels[1]} ~ {spec.slope_prior}"


def _effect(layout: EffectLayout) -> Iterator[Block]:
    effect, terms, groups = layout.effect, layout.coding.labels, layout.groups
    sharing = SHARING[effect.by] if isinstance(effect.by, str) else "one coefficient for each group"
    yield f"For each term, {sharing}."
    if effect.on is not None or any(len(group.transitions) > 1 for group in groups):
        yield (
            "Groups: " + "; ".join(f"{group.label} ({group.applies_to})" for group in groups) + "."
        )
    if feature := layout.feature:
        level = feature.marker.coding.mean if feature.kind == "value" else 0
        yield f"Reference: {feature} = {number(level)}."
    else:
        yield f"Reference: {reference_text(layout.coding)}."
    prior: Any = effect.prior
    spread: Any = effect.spread
    rows: list[tuple[str, str, object]] = []
    if isinstance(prior, Horseshoe):
        yield (
            f"Regularised horseshoe, per SD of each column: global scale ~ HalfCauchy("
            f"{number(prior.global_scale or 0)}), slab t with {number(prior.slab_df)} df and "
            f"scale {number(prior.slab_scale)}."
        )
    elif effect.by == "pooled":
        rows += [
            row for t in terms for row in ((t, "common mean", prior[t]), (t, "both SDs", spread[t]))
        ]
    else:
        for term in terms:
            own = {group.label: prior[term, group.label] for group in groups}
            same = len(set(own.values())) == 1 and len(own) > 1
            rows += [(term, "each group" if same else name, p) for name, p in own.items()][
                : 1 if same else None
            ]
    for group, shape in zip(groups, layout.shapes, strict=True):
        spec: Any = shape.spec
        if shape.clock:
            yield f"On {group.label} it varies: {_shape(shape)}."
        name = "step SD" if shape.walks else "slope"
        by_term = spec.smoothing if shape.walks else getattr(spec, "slope_prior", None)
        rows += [(term, f"{group.label} {name}", p) for term, p in (by_term or {}).items()]
    if rows:
        yield _prior_table(rows)
