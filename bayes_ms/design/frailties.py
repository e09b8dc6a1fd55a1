"""Frailties: their spreads and correlations, and each cluster's values at the end of theta.

A cluster's log frailties are L @ z, with z standard normal and L the Cholesky factor of their
covariance. The entries of every L are held in one vector, the root.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_ms.data.graph import StateGraph
from bayes_ms.data.histories import Histories
from bayes_ms.data.labels import label
from bayes_ms.design.parameters import ParameterList, Parameters, Variable
from bayes_ms.design.prior_choice import check_keys, choose
from bayes_ms.errors import ModelError
from bayes_ms.numerics.sparse import Entries, Matrix, selection
from bayes_ms.spec.effects import Frailty
from bayes_ms.spec.priors import Prior
from bayes_ms.spec.sharing import Group, make_groups, positions

SPREAD = Prior("HalfNormal", sigma=1)
SD, PARTIAL, STANDARD = "frailty_sd", "frailty_partial", "frailty_z"

type Dot = Callable[[str, Any], Any]  # a named matrix times a vector


def root_of(sd: Any, partial: Any | None, dot: Dot, xp: ModuleType) -> Any:
    """The root, for NumPy and PyTensor alike. Partial correlations are stretched from (0, 1)."""
    root = dot("frailty.sd", sd)
    if partial is None:
        return root
    rho = 2 * partial - 1
    # On the diagonal, where no correlation is picked, the middle factor is 1.
    left = xp.exp(dot("frailty.earlier", xp.log1p(-rho * rho) / 2))
    return root * (1 + dot("frailty.partial", rho - 1)) * left


def frailties_of(root: Any, z: Any, dot: Dot) -> Any:
    return dot("frailty.total", dot("frailty.root", root) * dot("frailty.z", z))


def state_frailty(frailty: Frailty, graph: StateGraph) -> Frailty:
    names = [g.label for g in make_groups(graph, frailty.by, positions(graph, frailty.on))]
    check_keys(frailty.prior, names, "frailty group")
    return replace(frailty, prior={name: choose(frailty.prior, [name], SPREAD) for name in names})


@dataclass(frozen=True, eq=False)
class Block:
    """Groups whose frailties are correlated. `entries[k, j]` is a position in the root."""

    spec: Frailty
    groups: list[Group]
    entries: np.ndarray

    def name(self, k: int) -> str:
        return f"{self.spec.cluster} | {self.groups[k].label}"


class FrailtyLayout:
    def __init__(self, frailties: Sequence[Frailty], graph: StateGraph) -> None:
        self.graph, self.blocks, self.n_entries = graph, list[Block](), 0
        for spec in frailties:
            groups = make_groups(graph, spec.by, positions(graph, spec.on))
            for own in [groups] if spec.correlated else [[group] for group in groups]:
                lower = np.tril_indices(len(own))
                entries = np.full((len(own), len(own)), -1)
                entries[lower] = self.n_entries + np.arange(len(lower[0]))
                self.blocks.append(Block(spec, own, entries))
                self.n_entries += len(lower[0])
        names = [block.name(k) for block in self.blocks for k in range(len(block.groups))]
        if len(set(names)) < len(names):
            raise ModelError("The same frailty is listed twice.")
        self.maps: dict[str, Matrix] = {}

    def declare(self, parameters: ParameterList) -> None:
        sds, partials, earlier = Entries(), Entries(), Entries()
        n_sds = n_partials = 0
        for block in self.blocks:
            priors: Any = block.spec.prior
            for k, group in enumerate(block.groups):
                parameters.scale(SD, block.name(k), priors[group.label], exposed=True)
                sds.add(block.entries[k, : k + 1], [n_sds], np.ones((k + 1, 1)))
                n_sds += 1
                for j in range(k):
                    # These beta distributions make the correlation matrix LKJ.
                    alpha = block.spec.concentration + (len(block.groups) - 2 - j) / 2
                    name = f"{block.name(j)} ~ {group.label}"
                    prior = Prior("Beta", alpha=alpha, beta=alpha)
                    parameters.scale(PARTIAL, name, prior, exposed=True)
                    partials.add([block.entries[k, j]], [n_partials], [[1]])
                    earlier.add(block.entries[k, j + 1 : k + 1], [n_partials], np.ones((k - j, 1)))
                    n_partials += 1
        self.maps = {"frailty.sd": sds.matrix(self.n_entries, n_sds)}
        if n_partials:
            self.maps["frailty.partial"] = partials.matrix(self.n_entries, n_partials)
            self.maps["frailty.earlier"] = earlier.matrix(self.n_entries, n_partials)

    def root(self, draws: dict[str, np.ndarray]) -> np.ndarray:
        """The root for each of the draws, which lie along the first axis."""
        dot: Dot = lambda name, x: x @ self.maps[name].T  # noqa: E731
        return np.asarray(root_of(draws[SD], draws.get(PARTIAL), dot, np))

    def factors(self, root: np.ndarray) -> list[np.ndarray]:
        """Each block's L: (draws, groups, groups)."""
        return [root[:, block.entries] * (block.entries >= 0) for block in self.blocks]

    def by_transition(self, root: np.ndarray) -> np.ndarray:
        """R, such that a new subject's log frailties by transition are R @ z."""
        columns = []
        for block, factor in zip(self.blocks, self.factors(root), strict=True):
            members = np.zeros((len(self.graph.transitions), len(block.groups)))
            for k, group in enumerate(block.groups):
                members[list(group.transitions), k] = 1
            columns.append(members @ factor)
        return np.concatenate(columns, axis=-1)


class Clusters:
    """The clusters in particular data. `codes` gives, for each block, every interval's cluster."""

    def __init__(self, layout: FrailtyLayout, data: Histories, first: int) -> None:
        self.layout, self.first = layout, first
        self.codes, self.starts, self.labels = list[np.ndarray](), list[int](), list[str]()
        for block in layout.blocks:
            at_risk = data.at_risk(k for group in block.groups for k in group.transitions)
            if (column := block.spec.cluster) in ("id", data.all_ids.name):
                values = data.all_ids[data.rows["subject"].to_numpy()[at_risk]]
            else:
                values = pd.Index(data.values([column], at_risk, [column])[column])
            codes = np.full(len(data.rows), -1)
            codes[at_risk], levels = pd.factorize(values, sort=True)
            if len(levels) < 2:
                raise ModelError(f"A frailty needs at least two clusters, but {column!r} has not.")
            self.codes.append(codes)
            self.starts.append(first + len(self.labels))
            self.labels += [
                f"{column} = {label(level)} | {g.label}" for level in levels for g in block.groups
            ]

    def offsets(self, transition: int, rows: np.ndarray) -> list[np.ndarray]:
        """For each frailty that acts on a transition, its position in theta on each interval."""
        return [
            start + codes[rows] * len(block.groups) + k
            for block, codes, start in zip(self.layout.blocks, self.codes, self.starts, strict=True)
            for k, group in enumerate(block.groups)
            if transition in group.transitions
        ]

    def added_to(self, parameters: Parameters) -> Parameters:
        """The parameters with z, and with the maps that multiply it by each cluster's L."""
        n, rows, columns, entries = len(self.labels), [], [], []
        for block, codes, start in zip(self.layout.blocks, self.codes, self.starts, strict=True):
            k, j = np.tril_indices(len(block.groups))
            origins = start - self.first + len(block.groups) * np.arange(codes.max() + 1)[:, None]
            rows.append((origins + k).ravel())
            columns.append((origins + j).ravel())
            entries.append(np.tile(block.entries[k, j], len(origins)))
        row, column, entry = map(np.concatenate, (rows, columns, entries))
        below, n_entries = row > column, self.layout.n_entries
        maps = {
            "frailty.total": sparse.csr_array(selection(row, n).T),
            "frailty.root": selection(entry, n_entries),
            "frailty.z": selection(column, n),
            "frailty.diagonal": selection(entry[~below], n_entries),
        }
        arguments = {f"{STANDARD}.mu": np.zeros(n), f"{STANDARD}.sigma": np.ones(n)}
        if below.any():
            maps["frailty.below.root"] = selection(entry[below], n_entries)
            maps["frailty.below.row"] = selection(row[below], n)
            arguments["frailty.below"] = np.array([row[below], column[below]], dtype=np.int64)
        z = Variable(STANDARD, "frailty", "Normal", ("mu", "sigma"), (), False)
        return Parameters(
            parameters.structure._replace(variables=(*parameters.structure.variables, z)),
            parameters.labels | {STANDARD: self.labels, "frailty": self.labels},
            parameters.arguments | arguments,
            parameters.maps | self.layout.maps | maps,
        )
