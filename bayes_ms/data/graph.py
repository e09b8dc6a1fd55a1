"""States and the transitions that are allowed between them."""

from collections.abc import Iterable
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csgraph

from bayes_ms import limits
from bayes_ms.data.labels import label
from bayes_ms.display import Printable, Section
from bayes_ms.errors import DataError, ModelError, listing, unknown

type Transition = str | tuple[object, object]


class StateGraph(Printable):
    """The states of a process and its allowed transitions.

    Parameters
    ----------
    transitions
        Each as `"source->destination"` or as a pair. Cycles and `"a->a"` are allowed.
        States are held as text: the codes `1`, `1.0` and `"1"` name one state.
    """

    def __init__(self, transitions: Iterable[Transition]) -> None:
        if isinstance(transitions, str):
            transitions = [transitions]
        self.pairs = tuple(_pair(transition) for transition in transitions)
        self.transitions = tuple(f"{source}->{to}" for source, to in self.pairs)
        self.states = tuple(dict.fromkeys(state for pair in self.pairs for state in pair))
        limits.check_size("states", len(self.states), limits.STATES, "Merge states.")
        if not self.pairs:
            raise DataError("A StateGraph needs at least one transition.")
        labels = pd.Index(self.transitions + self.states)
        if labels.has_duplicates:
            raise DataError(f"The graph lists {listing(labels[labels.duplicated()])} twice.")
        position = {state: i for i, state in enumerate(self.states)}
        self.source = np.array([position[source] for source, _ in self.pairs])
        self.destination = np.array([position[to] for _, to in self.pairs])

    @classmethod
    def illness_death(cls, well: str = "well", ill: str = "ill", dead: str = "dead") -> Self:
        """The three transitions well->ill, well->dead and ill->dead."""
        return cls([(well, ill), (well, dead), (ill, dead)])

    @classmethod
    def competing_risks(cls, causes: Iterable[str], initial: str = "alive") -> Self:
        """One transition from `initial` to each of the absorbing `causes`."""
        return cls(
            [(initial, cause) for cause in ([causes] if isinstance(causes, str) else causes)]
        )

    @cached_property
    def allowed(self) -> np.ndarray:
        """Whether a jump is allowed, by source (rows) and destination (columns)."""
        allowed = np.zeros((len(self.states),) * 2, dtype=bool)
        allowed[self.source, self.destination] = True
        return allowed

    @cached_property
    def distance(self) -> np.ndarray:
        """The fewest jumps from one state to another; infinite where there is no way."""
        return np.asarray(csgraph.shortest_path(self.allowed, unweighted=True))

    @cached_property
    def is_absorbing(self) -> np.ndarray:
        return np.asarray(~self.allowed.any(axis=1))

    @property
    def absorbing(self) -> tuple[str, ...]:
        """The states that have no exit."""
        return tuple(self.states[i] for i in np.flatnonzero(self.is_absorbing))

    def state_index(self, state: object) -> int:
        if label(state) not in self.states:
            raise DataError(unknown("state", state, self.states))
        return self.states.index(label(state))

    def transition_index(self, transition: Transition) -> int:
        if transition in self.transitions:
            return self.transitions.index(transition)
        if isinstance(transition, str) and "->" not in transition:
            raise ModelError(unknown("transition", transition, self.transitions))
        if (pair := _pair(transition)) not in self.pairs:
            raise ModelError(unknown("transition", "->".join(pair), self.transitions))
        return self.pairs.index(pair)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StateGraph) and self.pairs == other.pairs

    def __hash__(self) -> int:
        return hash(self.pairs)

    def _sections(self) -> list[Section]:
        lines = [
            f"Transitions: {', '.join(self.transitions)}",
            f"Absorbing states: {', '.join(self.absorbing) or 'none'}",
        ]
        return [("StateGraph", lines)]


def _pair(transition: Transition) -> tuple[str, str]:
    if isinstance(transition, str):
        ends = [end.strip() for end in transition.split("->")]
    else:
        ends = [label(end) for end in transition]
    if len(ends) != 2 or not all(ends):
        raise DataError(
            f"Cannot read the transition {transition!r}. "
            "Write it as 'source->destination' or as a pair of states."
        )
    return ends[0], ends[1]
