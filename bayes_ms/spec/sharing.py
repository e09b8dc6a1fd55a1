"""Which transitions share a parameter."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from bayes_ms.data.graph import StateGraph, Transition
from bayes_ms.errors import ModelError, listing, unknown

type Sharing = str | Mapping[str, Sequence[Transition]]

PLAIN = ("transition", "source", "destination", "all")


@dataclass(frozen=True)
class Group:
    """Transitions, as positions in the graph, with a label and a statement of their reach."""

    label: str
    transitions: tuple[int, ...]
    applies_to: str


def check_sharing(by: Sharing, choices: Sequence[str]) -> None:
    if not isinstance(by, Mapping) and by not in choices:
        raise ModelError(
            unknown("way of sharing", by, choices) + " Or give named groups as a dict."
        )


def positions(graph: StateGraph, transitions: Iterable[Transition] | None) -> tuple[int, ...]:
    """The transitions' positions in the graph's order; all of them for None."""
    if transitions is None:
        return tuple(range(len(graph.transitions)))
    listed = [transitions] if isinstance(transitions, str) else transitions
    return tuple(sorted({graph.transition_index(transition) for transition in listed}))


def all_label(graph: StateGraph) -> str:
    """The label of the group of all transitions, which a state may have taken."""
    label = "all"
    while label in graph.states:
        label += " transitions"
    return label


def make_groups(graph: StateGraph, by: Sharing, among: Sequence[int]) -> list[Group]:
    """Divide the transitions `among` into groups. Named groups may leave some out."""
    members: dict[str, list[int]] = {}
    if isinstance(by, Mapping):
        members = {
            str(name): [k for k in positions(graph, listed) if k in among]
            for name, listed in by.items()
        }
        _check_named(graph, members)
    else:
        for k in among:
            source, to = graph.pairs[k]
            labels = dict(source=source, destination=f"->{to}", all=all_label(graph))
            members.setdefault(labels.get(by, graph.transitions[k]), []).append(k)
    return [Group(name, tuple(ks), _applies_to(graph, by, ks)) for name, ks in members.items()]


def _check_named(graph: StateGraph, members: dict[str, list[int]]) -> None:
    listed = [k for ks in members.values() for k in ks]
    if twice := {graph.transitions[k] for k in listed if listed.count(k) > 1}:
        raise ModelError(f"by= puts {listing(sorted(twice))} in more than one group.")
    if not members or (empty := [name for name, ks in members.items() if not ks]):
        raise ModelError(f"by= has no transition in {listing(empty) if members else 'any group'}.")
    for name, ks in members.items():
        if name in graph.transitions and ks != [graph.transitions.index(name)]:
            raise ModelError(f"The group {name!r} would be read as that transition. Rename it.")


def _applies_to(graph: StateGraph, by: Sharing, members: list[int]) -> str:
    names = [graph.transitions[k] for k in members]
    source = graph.source[members[0]]
    if by == "source" and len(members) == (graph.source == source).sum():
        return f"every exit from {graph.states[source]}"
    to = graph.destination[members[0]]
    if by == "destination" and len(members) == (graph.destination == to).sum():
        return f"every entry to {graph.states[to]}"
    if len(members) == 1:
        return f"{names[0]} only"
    if len(members) == len(graph.transitions):
        return "every transition"
    return f"shared by {', '.join(names)}"
