"""Says what differs between models."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_ms.assess.guard import measured_differently
from bayes_ms.design.layout import Layout
from bayes_ms.design.shapes import Shape
from bayes_ms.display import number
from bayes_ms.errors import listing
from bayes_ms.spec.sharing import Group

if TYPE_CHECKING:
    from bayes_ms.model import Model

MOST_SHOWN = 4

# By aspect, and then by item: what must be equal, and the words for it.
type Features = dict[str, dict[str, tuple[object, str]]]


def differences(models: Mapping[Any, "Model"], *, priors: bool) -> list[str]:
    """Sentences on how each model differs from the first. `priors` says if those count."""
    features = {name: _features(model, priors) for name, model in models.items()}
    (name, first), *others = features.items()
    notes = []
    for other, own in others:
        changes = {aspect: list(_changes(first[aspect], own[aspect])) for aspect in first}
        changes["Covariates"] += _other_values(models[name], models[other])
        if odd := measured_differently(models[name], models[other]):
            changes["Markers"].append(f"the measurements of {listing(odd)}")
        moved = _other_priors(models[name], models[other]) if priors else []
        # Another baseline has other priors as a matter of course.
        if moved := [
            own for own in moved if not (changes["Baselines"] and "baseline" in own.split("[")[0])
        ]:
            changes["Priors"] = [f"those of {listing(moved, quote=False)}"]
        texts = [f"{aspect}: {'; '.join(found)}." for aspect, found in changes.items() if found]
        if changes["Baselines"] and changes["Covariates"]:
            texts.append("As both differ, the result is not about the covariates alone.")
        notes.append(f"From {name!r} to {other!r}. " + (" ".join(texts) or "Nothing differs."))
    return notes


def _changes(ours: dict[str, Any], theirs: dict[str, Any]) -> Iterator[str]:
    items: dict[str, list[str]] = {}
    for item in ours | theirs:
        (key, old), (other, new) = (own.get(item, (None, "absent")) for own in (ours, theirs))
        if key != other:
            items.setdefault(f"from {old} to {'other breaks' if new == old else new}", []).append(
                item
            )
    return (f"{listing(own, quote=False, most=8)} {text}" for text, own in items.items())


def _features(model: "Model", priors: bool) -> Features:
    layout = model.design.layout
    baselines: dict[str, tuple[object, str]] = {}
    for own, name in zip(layout.transitions, layout.graph.transitions, strict=True):
        parts = [
            [
                (
                    _joined(" x ", [_shape(shape, priors) for shape in term.shapes]),
                    _sharing(layout, term.group, term.spec.proportional, term.spec.strata),
                )
                for term in addend
            ]
            for addend in own.addends
        ]
        products = [_joined(" * ", [_joined("", list(term)) for term in part]) for part in parts]
        baselines[name] = ("Cox", "Cox") if own.cox else _joined(" + ", products)
    covariates: dict[str, list[tuple[object, str]]] = {}
    for effect in layout.effects:
        reach = _reach(layout, effect.groups, effect.effect.by)
        curves = [_shape(shape, priors) for shape in effect.shapes if shape.clock]
        varies = (
            tuple(key for key, _ in curves),
            f", varying as {listing(dict.fromkeys(text for _, text in curves), quote=False)}",
        )
        for term in dict.fromkeys(effect.coding.terms):
            covariates.setdefault(term, []).append(_joined("", [reach, varies][: 1 + bool(curves)]))
    frailties: dict[str, list[tuple[object, str]]] = {}
    for block in layout.frailties.blocks:
        key, text = _reach(layout, block.groups, block.spec.by)
        text += ", correlated" * (len(block.groups) > 1)
        frailties.setdefault(block.spec.cluster, []).append((key, text))
    return dict(
        Baselines=baselines,
        Covariates={term: _joined(" and ", own) for term, own in covariates.items()},
        Markers={
            own.name: ("".join(own.formula.split()), own.formula) for own in layout.markers.markers
        },
        Frailties={cluster: _joined(" and ", own) for cluster, own in frailties.items()},
    )


def _joined(between: str, parts: list[tuple[object, str]]) -> tuple[object, str]:
    return tuple(key for key, _ in parts), between.join(text for _, text in parts)


def _members(layout: Layout, group: Group) -> frozenset[str]:
    return frozenset(layout.graph.transitions[k] for k in group.transitions)


def _shape(shape: Shape, priors: bool) -> tuple[object, str]:
    spec, kind = shape.spec, type(shape.spec).__name__
    points = tuple(getattr(spec, "cuts", None) or getattr(spec, "knots", None) or ())
    degree, smoothed = getattr(spec, "degree", None), priors and shape.walks
    about = [shape.clock or "", f"degree {degree}" * bool(degree), "smoothed" * smoothed]
    where = f"at {', '.join(map(number, points))}" if len(points) <= MOST_SHOWN else "many breaks"
    about.append(where * bool(points))
    text = f"{kind}({', '.join(filter(None, about))})"
    return (kind, shape.clock, tuple(f"{p:.9g}" for p in points), degree, smoothed), text


def _sharing(
    layout: Layout, group: Group, proportional: bool, strata: str | None
) -> tuple[object, str]:
    text = f" {'proportional' if proportional else 'equal'} within {group.label}"
    text = text * (len(group.transitions) > 1) + f" for each {strata}" * bool(strata)
    return (_members(layout, group), proportional, strata), text


def _reach(layout: Layout, groups: list[Group], by: object) -> tuple[object, str]:
    partition = frozenset(_members(layout, group) for group in groups)
    words = dict(
        all="shared",
        source="by source",
        destination="by destination",
        transition="by transition",
        pooled="pooled",
    )
    text = words[by] if isinstance(by, str) else f"by {listing(g.label for g in groups)}"
    if len(covered := sorted(frozenset().union(*partition))) < len(layout.transitions):
        text += f" on {listing(covered, quote=False)}"
    return (partition, by == "pooled"), text


def _other_values(first: "Model", second: "Model") -> list[str]:
    """Columns that both use under one name, but whose mean over a subject's time differs."""
    used = [
        {name for effect in m.design.layout.effects for name in effect.coding.formula.columns}
        for m in (first, second)
    ]
    if first.data is second.data or not first.data.ids.equals(second.data.ids):
        return []
    changed = [
        name
        for name in sorted(used[0] & used[1])
        if not np.allclose(_totals(first, name), _totals(second, name), rtol=1e-6, atol=0)
    ]
    return [f"the values of {listing(changed)}"] * bool(changed)


def _totals(model: "Model", name: str) -> np.ndarray:
    data, effects = model.data, model.design.layout.effects
    groups = [g for own in effects if name in own.coding.formula.columns for g in own.groups]
    at = data.at_risk(k for group in groups for k in group.transitions)
    factor = any(name in effect.coding.levels for effect in effects)
    values = data.values([name], at, [name] * factor)[name]
    numbers = pd.factorize(values.astype(str), sort=True)[0] if factor else values.to_numpy()
    lengths = (data.rows["stop"] - data.rows["start"]).to_numpy()
    subject = pd.factorize(data.rows["subject"])[0]
    return np.bincount(subject[at], numbers * lengths[at], data.n_subjects)


def _other_priors(first: "Model", second: "Model") -> list[str]:
    ours, theirs = (_priors(model.design.layout) for model in (first, second))
    return [
        f"{role.replace('_', ' ')} [{text}]"
        for role, text in ours
        if theirs.get((role, text), ours[role, text]) != ours[role, text]
    ]


def _priors(layout: Layout) -> dict[tuple[str, str], object]:
    parameters, found = layout.parameters, dict[tuple[str, str], object]()
    for variable in parameters.structure.variables:
        role = variable.name.split(f"_{variable.family.lower()}")[0]
        for i, text in enumerate(parameters.labels[variable.name]):
            values = [parameters.arguments[f"{variable.name}.{a}"][i] for a in variable.arguments]
            found[role, text] = variable.family, [f"{value:.9g}" for value in values]
    return found
