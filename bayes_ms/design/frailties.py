"""Frailties: their spreads and correlations, and each cluster's values at the end of theta.

A cluster's log frailties are L @ z, with z standard normal and L the Cholesky factor of their
covariance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_ms.data.checks import opens_subject
from bayes_ms.data.graph import StateGraph
from bayes_ms.data.histories import Histories
from bayes_ms.data.labels import label
from bayes_ms.data.problems import Problems
from bayes_ms.design.covariances import Covariances, Dot
from bayes_ms.design.parameters import ParameterList, Parameters
from bayes_ms.design.prior_choice import check_keys, choose
from bayes_ms.errors import ModelError
from bayes_ms.numerics.sparse import selection
from bayes_ms.spec.effects import Frailty
from bayes_ms.spec.priors import Prior
from bayes_ms.spec.sharing import Group, make_groups, positions

SPREAD = Prior("HalfNormal", sigma=1)
SD, PARTIAL, STANDARD = "frailty_sd", "frailty_partial", "frailty_z"


def frailties_of(root: Any, z: Any, dot: Dot) -> Any:
    return dot("frailty.total", dot("frailty.root", root) * dot("frailty.z", z))


def state_frailty(frailty: Frailty, graph: StateGraph) -> Frailty:
    names = [g.label for g in make_groups(graph, frailty.by, positions(graph, frailty.on))]
    check_keys(frailty.prior, names, "frailty group")
    return replace(frailty, prior={name: choose(frailty.prior, [name], SPREAD) for name in names})


def of_subjects(effect: object, data: Histories) -> bool:
    """Whether it is a frailty that each subject has alone, under whatever column."""
    if not isinstance(effect, Frailty):
        return False
    rows, clusters = _clusters_of(effect, data, positions(data.graph, effect.on))
    subjects = data.rows["subject"].to_numpy()[rows]
    pairs = pd.DataFrame(dict(subject=subjects, cluster=clusters)).drop_duplicates()
    return bool((pairs.nunique() == len(pairs)).all())


def check_entered_together(effects: Sequence[object], data: Histories) -> None:
    if any(of_subjects(effect, data) for effect in effects):
        first, problems = data.rows[opens_subject(data.rows)], Problems(data.all_ids)
        problems.add(
            "A subject's own Frailty does not combine with delayed entry, because those who were "
            "seen are a selection of the less frail. Observation starts later than for the others",
            first["subject"][first["start"] > first["start"].min()].to_numpy(),
            "Count time from each subject's entry, with origin=, and put the other time scale in "
            "clocks=. The frailty is then that among those who enter.",
        )
        problems.raise_faults()


def _clusters_of(
    frailty: Frailty, data: Histories, among: Sequence[int]
) -> tuple[np.ndarray, pd.Index]:
    """The intervals that the frailty acts on, and each one's cluster."""
    groups, column = (
        make_groups(data.graph, frailty.by, positions(data.graph, frailty.on)),
        frailty.cluster,
    )
    rows = data.at_risk(k for group in groups for k in group.transitions if k in among)
    if column in ("id", data.all_ids.name):
        return rows, data.all_ids[data.rows["subject"].to_numpy()[rows]]
    return rows, pd.Index(data.values([column], rows, [column])[column])


@dataclass(frozen=True, eq=False)
class Block:
    """Groups whose frailties are correlated."""

    spec: Frailty
    groups: list[Group]

    def name(self, k: int) -> str:
        return f"{self.spec.cluster} | {self.groups[k].label}"


class FrailtyLayout:
    def __init__(self, frailties: Sequence[Frailty], graph: StateGraph) -> None:
        self.graph, self.blocks, self.covariances = graph, list[Block](), Covariances("frailty")
        self.root, self.factors = self.covariances.root, self.covariances.factors
        for spec in frailties:
            groups = make_groups(graph, spec.by, positions(graph, spec.on))
            parts = [groups] if spec.correlated else [[group] for group in groups]
            self.blocks += [Block(spec, own) for own in parts]
        names = [block.name(k) for block in self.blocks for k in range(len(block.groups))]
        if len(set(names)) < len(names):
            raise ModelError("The same frailty is listed twice.")

    def declare(self, parameters: ParameterList) -> None:
        for block in self.blocks:
            stated: Any = block.spec.prior
            names = [block.name(k) for k in range(len(block.groups))]
            priors = [stated[group.label] for group in block.groups]
            self.covariances.declare(parameters, names, priors, block.spec.concentration)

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
            column, among = block.spec.cluster, [k for g in block.groups for k in g.transitions]
            at_risk, values = _clusters_of(block.spec, data, among)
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
        covariances = self.layout.covariances
        for own, codes, start in zip(covariances.entries, self.codes, self.starts, strict=True):
            k, j = np.tril_indices(len(own))
            origins = start - self.first + len(own) * np.arange(codes.max() + 1)[:, None]
            rows.append((origins + k).ravel())
            columns.append((origins + j).ravel())
            entries.append(np.tile(own[k, j], len(origins)))
        row, column, entry = map(np.concatenate, (rows, columns, entries))
        below, n_entries = row > column, covariances.size
        maps = {
            "frailty.total": sparse.csr_array(selection(row, n).T),
            "frailty.root": selection(entry, n_entries),
            "frailty.z": selection(column, n),
            "frailty.diagonal": selection(entry[~below], n_entries),
        }
        arguments = {}
        if below.any():
            maps["frailty.below.root"] = selection(entry[below], n_entries)
            maps["frailty.below.row"] = selection(row[below], n)
            arguments["frailty.below"] = np.array([row[below], column[below]], dtype=np.int64)
        parameters = parameters.with_standard(
            STANDARD, "frailty", self.labels, covariances.maps | maps
        )
        labels = parameters.labels | {"frailty": self.labels}
        return replace(parameters, labels=labels, arguments=parameters.arguments | arguments)
