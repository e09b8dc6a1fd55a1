"""The model's random variables as plain records, and how theta follows from them.

`Structure` says only which kinds of variable there are. Sizes, labels and prior values are arrays,
so that one compiled density serves every model of the same structure.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bayes_ms import limits
from bayes_ms.errors import ModelError
from bayes_ms.numerics.sparse import Entries, Matrix, selection
from bayes_ms.spec.families import FAMILIES
from bayes_ms.spec.priors import Prior

type Kind = Literal[
    "plain", "bounded", "scale", "common", "walk", "nested", "horseshoe", "frailty", "random"
]

HORSESHOE_SCALES = ("horseshoe_global", "horseshoe_local", "horseshoe_slab")


class Variable(NamedTuple):
    """One vector-valued random variable.

    Its kind is "plain" or "bounded" if it has a stated prior and enters theta, "scale" for a
    standard deviation, "common" for the top of a hierarchy, "frailty" and "random" for the
    standard normals behind frailties and markers' random effects, and otherwise one of three normal
    distributions whose parameters are other variables. `inputs` pairs each such parameter with the
    quantity that it is a linear map of. With `logged`, it is a rate, and its log enters theta.
    """

    name: str
    kind: Kind
    family: str
    arguments: tuple[str, ...]
    inputs: tuple[tuple[str, str], ...]
    logged: bool

    @property
    def is_bounded(self) -> bool:
        return FAMILIES[self.family].positive or not {"lower", "upper"}.isdisjoint(self.arguments)


class Quantity(NamedTuple):
    """A named vector: a linear map of its parts, or its only part if that bears its name."""

    name: str
    parts: tuple[str, ...]


class Structure(NamedTuple):
    """Variables in the order of their dependence. `theta` names the quantities that make it."""

    variables: tuple[Variable, ...]
    quantities: tuple[Quantity, ...]
    theta: tuple[str, ...]


@dataclass(frozen=True)
class Element:
    """One scalar parameter. `inputs` gives, for each parameter of a hierarchical prior, the
    position of the element that it is a multiple of, and the multiple."""

    role: str
    label: str
    kind: Kind
    prior: Prior | None = None
    inputs: dict[str, tuple[int, float]] = field(default_factory=dict)
    logged: bool = False


@dataclass(frozen=True, eq=False)
class Parameters:
    """The structure with its arrays, keyed "variable.argument" or by a quantity's name."""

    structure: Structure
    labels: dict[str, list[str]]
    arguments: dict[str, np.ndarray]
    maps: dict[str, Matrix]

    def parts(self, quantity: str) -> tuple[str, ...]:
        return next(q.parts for q in self.structure.quantities if q.name == quantity)

    def with_standard(
        self, name: str, kind: Kind, labels: list[str], maps: dict[str, Matrix]
    ) -> "Parameters":
        """With a long vector of standard normals, which is no part of any linear map."""
        variable = Variable(name, kind, "Normal", (), (), False)
        structure = self.structure._replace(variables=(*self.structure.variables, variable))
        return Parameters(structure, self.labels | {name: labels}, self.arguments, self.maps | maps)

    def evaluate(self, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The quantities, from each variable's values along the last axis."""
        logged = {v.name for v in self.structure.variables if v.logged}
        values = {}
        for name, parts in self.structure.quantities:
            joined = np.concatenate(
                [np.log(draws[p]) if p in logged else draws[p] for p in parts], -1
            )
            flat = joined.reshape(-1, joined.shape[-1]) @ self.maps[name].T
            values[name] = flat.reshape(*joined.shape[:-1], -1)
        return values


class ParameterList:
    """Collects scalar parameters, then gathers them into as few variables as their priors allow."""

    def __init__(self) -> None:
        self.elements: list[Element] = []
        self._outputs: dict[str, tuple[list[str], Entries]] = {}
        self._exposed: dict[str, None] = {}
        self.n_outputs = 0

    def add(self, element: Element) -> int:
        self.elements.append(element)
        remedy = "Share coefficients or baselines with by=, or use fewer cuts or levels."
        limits.check_size("parameters", len(self.elements), limits.PARAMETERS, remedy)
        return len(self.elements) - 1

    def stated(self, role: str, label: str, prior: Prior, *, logged: bool = False) -> int:
        free = logged or prior.support == (-np.inf, np.inf)
        return self.add(Element(role, label, "plain" if free else "bounded", prior, logged=logged))

    def scale(self, role: str, label: str, prior: Prior, *, exposed: bool = False) -> int:
        """With `exposed`, the elements of this role are a quantity, whatever reads them."""
        self._exposed |= {role: None} if exposed else {}
        if prior.support[0] < 0:
            raise ModelError(
                f"A standard deviation ({role}: {label}) cannot have the prior {prior}, which "
                "allows negative values. Use one such as HalfNormal."
            )
        return self.add(Element(role, label, "scale", prior))

    def output(
        self, quantity: str, labels: Sequence[str], elements: Sequence[int], weights: ArrayLike
    ) -> int:
        """Append `weights @ elements` to theta, under a quantity's name. Gives its start."""
        known, entries = self._outputs.setdefault(quantity, ([], Entries()))
        entries.add(len(known) + np.arange(len(labels)), elements, weights)
        known.extend(labels)
        self.n_outputs += len(labels)
        return self.n_outputs - len(labels)

    def finish(self) -> Parameters:
        n = len(self.elements)
        by_role = defaultdict(list)
        for i, element in enumerate(self.elements):
            by_role[element.role].append(i)
        outputs = {
            name: (labels, entries.matrix(len(labels), n))
            for name, (labels, entries) in self._outputs.items()
        }
        theta = tuple(outputs)
        # Whatever a hierarchical prior reads is a quantity too: the elements of one role.
        read = [self.elements[i].role for e in self.elements for i, _ in e.inputs.values()]
        for role in dict.fromkeys([*read, *self._exposed]):
            own = by_role[role]
            outputs[role] = ([self.elements[i].label for i in own], selection(own, n))

        members = self._gather(outputs)
        labels = {v.name: [self.elements[i].label for i in own] for v, own in members.items()}
        arguments, maps = {}, {}
        for variable, own in members.items():
            elements = [self.elements[i] for i in own]
            for name in variable.arguments:
                values = [e.prior.parameters[name] for e in elements if e.prior]
                arguments[f"{variable.name}.{name}"] = np.array(values)
            for name, role in variable.inputs:
                sources, multiples = zip(*(e.inputs[name] for e in elements), strict=True)
                within = np.searchsorted(by_role[role], sources)
                maps[f"{variable.name}.{name}"] = selection(within, len(by_role[role]), multiples)
        quantities = []
        for name, (own_labels, matrix) in outputs.items():
            parts = {v.name: own for v, own in members.items() if matrix[:, own].nnz}
            quantities.append(Quantity(name, tuple(parts)))
            labels[name], maps[name] = (
                own_labels,
                sparse.csr_array(matrix[:, np.concatenate(list(parts.values()))]),
            )
        return Parameters(
            Structure(tuple(members), tuple(quantities), theta), labels, arguments, maps
        )

    def _gather(self, outputs: dict[str, tuple[list[str], Matrix]]) -> dict[Variable, list[int]]:
        gathered = defaultdict(list)
        for i, e in enumerate(self.elements):
            family, arguments = (e.prior.family, e.prior.parameters) if e.prior else ("Normal", {})
            inputs = tuple((name, self.elements[j].role) for name, (j, _) in e.inputs.items())
            gathered[Variable(e.role, e.kind, family, tuple(arguments), inputs, e.logged)].append(i)
        named = {}
        for variable, own in sorted(gathered.items(), key=lambda item: _depth(item[0])):
            name = variable.name
            alone = sum(other.name == name for other in gathered) == 1
            if not alone or (name in outputs and outputs[name][1].nnz != len(own)):
                bounds = [a for a in variable.arguments if a in ("lower", "upper")]
                suffixes = [
                    variable.family.lower(),
                    *(bounds if variable.family != "Uniform" else []),
                ]
                name = "_".join([name, *suffixes])
            named[variable._replace(name=name)] = own
        return named


def _depth(variable: Variable) -> tuple[int, bool]:
    """Sorts each variable after those that its prior reads."""
    order = ("scale", "plain", "bounded", "common", "walk", "nested", "horseshoe")
    return order.index(variable.kind), variable.name == "pooled_transition"
