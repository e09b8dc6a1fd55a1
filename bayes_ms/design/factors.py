"""Takes baselines apart into factors, and finds the transitions that share each."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bayes_ms.data.graph import StateGraph, Transition
from bayes_ms.errors import ModelError
from bayes_ms.spec.baselines import Baseline, Cox, Product, Sum, Surface
from bayes_ms.spec.sharing import Group, make_groups, positions
from bayes_ms.spec.time_functions import Piecewise, TimeFunction

type Baselines = Baseline | Mapping[Transition, Baseline]
type Factor = TimeFunction | Surface
type Addends = list[list[Factor]]


class SharedFactor(NamedTuple):
    """A factor that is `leading` is the first of a product, and carries its level."""

    factor: Factor
    leading: bool
    group: Group


def by_transition(baseline: Baselines, graph: StateGraph) -> list[Baseline]:
    everywhere = range(len(graph.transitions))
    if isinstance(baseline, Mapping):
        given = {graph.transition_index(transition): spec for transition, spec in baseline.items()}
        specs = [given.get(k, Piecewise()) for k in everywhere]
    else:
        specs = [baseline for _ in everywhere]
    for spec in specs:
        if not isinstance(spec, Baseline):
            raise ModelError(f"A baseline is a time function, as Piecewise('time') is: {spec!r}.")
    return specs


def take_apart(baseline: Baseline, graph: StateGraph, transition: int) -> Addends:
    """The products that add up to one transition's baseline. There are none for `Cox`."""
    if isinstance(baseline, Cox):
        return []

    def applying(factor: Any) -> list[Factor]:
        kept = [side for side in sides(factor) if transition in positions(graph, side.on)]
        return [factor] if len(kept) == len(sides(factor)) else [*kept]

    products = [
        [kept for factor in getattr(addend, "factors", (addend,)) for kept in applying(factor)]
        for addend in getattr(baseline, "addends", (baseline,))
    ]
    if not any(products):
        raise ModelError(f"on= leaves {graph.transitions[transition]} with no baseline.")
    return [product for product in products if product]


def put_together(addends: Addends) -> Baseline:
    products = [own[0] if len(own) == 1 else Product(tuple(own)) for own in addends]
    return products[0] if len(products) == 1 else Sum(tuple(products))


def sides(factor: Factor) -> tuple[TimeFunction, ...]:
    return (factor.first, factor.second) if isinstance(factor, Surface) else (factor,)


def shared_factors(addends: Sequence[Addends], graph: StateGraph) -> list[SharedFactor]:
    """Equal factors of different transitions form the groups that their `by` asks for."""
    uses: list[tuple[Factor, bool]] = []
    users: list[list[int]] = []
    for k, products in enumerate(addends):
        for use in ((factor, i == 0) for own in products for i, factor in enumerate(own)):
            if use not in uses:
                uses.append(use)
                users.append([])
            if k in users[uses.index(use)]:
                raise ModelError(f"The baseline of {graph.transitions[k]} has one part twice.")
            users[uses.index(use)].append(k)
    shared = []
    for (factor, leading), among in zip(uses, users, strict=True):
        groups = make_groups(graph, sides(factor)[0].by, among)
        named = {k for group in groups for k in group.transitions}
        groups += make_groups(graph, "transition", [k for k in among if k not in named])
        shared += [SharedFactor(factor, leading, group) for group in groups]
    return sorted(shared, key=lambda own: own.group.transitions[0])
