"""A normal approximation to the posterior, from which the changes of variable are made.

Nothing here alters the posterior. It only decides how easy the sampler's work is.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, sparse

from bayes_ms.backend.optimise import LinearModel
from bayes_ms.backend.pooling import TRANSITION, joint_pooling
from bayes_ms.design.frailties import STANDARD
from bayes_ms.design.parameters import Parameters, Variable
from bayes_ms.numerics.newton import climb
from bayes_ms.numerics.sparse import Matrix
from bayes_ms.spec.families import quantile

NEGLIGIBLE = 0.01  # a coupling, in standard deviations, that is not worth its arithmetic
PEAK_TOLERANCE = 1e-6  # in log density
FEW_CLUSTERS = 500  # among more, no one frailty moves the other parameters much
_QUARTILE = 0.6744897501960817  # of the standard normal


@dataclass(frozen=True, eq=False)
class Peak:
    """The posterior's mode and curvature, were its priors the normal `priors`, with these `sd`."""

    priors: dict[str, tuple[np.ndarray, np.ndarray]]
    sd: np.ndarray
    mode: np.ndarray
    curvature: np.ndarray

    @classmethod
    def of(cls, model: LinearModel) -> Self:
        priors = _normal_priors(model.parameters)
        mean, sd = (
            np.concatenate([[], *(priors[name][i] for name in model.slices)]) for i in (0, 1)
        )

        def penalised(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = model.value_and_gradient(point)
            z = (point - mean) / sd
            return value - z @ z / 2, gradient - z / sd

        mode, _, curvature, _ = climb(
            penalised,
            lambda point: model.information(point) + np.diag(sd**-2),
            model.start,
            tolerance=PEAK_TOLERANCE,
        )
        if not model.likelihood.concave:
            # Differences, and a peak that is not quite reached, can leave it indefinite.
            values, vectors = linalg.eigh(curvature * np.outer(sd, sd))
            curvature = vectors * np.maximum(values, 1) @ vectors.T / np.outer(sd, sd)
        return cls(priors, sd, mode, curvature)


@dataclass(frozen=True, eq=False)
class Geometry:
    """`arrays` and `maps` feed the transforms. Chains start within `jitter` of `start`."""

    arrays: dict[str, np.ndarray]
    maps: dict[str, Matrix]
    start: np.ndarray
    jitter: np.ndarray

    @classmethod
    def of(cls, model: LinearModel, peak: Peak) -> Self:
        parameters = model.parameters
        variables = parameters.structure.variables
        priors, sd, mode, curvature = peak.priors, peak.sd, peak.mode, peak.curvature
        plain = model.positions("plain")
        given = np.setdiff1d(np.arange(len(mode)), plain)
        whitening, regression = _conditional(curvature, plain, given)
        # What the data say of the other parameters, once the plain ones are integrated out.
        evidence = curvature - np.diag(sd**-2)
        evidence[np.ix_(given, given)] += curvature[np.ix_(given, plain)] @ regression
        slope = model.value_and_gradient(mode)[1]

        arrays: dict[str, np.ndarray] = {}
        maps: dict[str, Matrix] = {}
        for variable in variables:
            name = variable.name
            arrays[f"{name}.prior_mean"], arrays[f"{name}.prior_sd"] = priors[name]
            if (own := model.slices.get(name)) is not None:
                precision = np.maximum(np.diag(evidence)[own], 0)
                shift = slope[own] + precision * mode[own]
                if variable.kind == "walk":
                    walks = parameters.maps[f"{name}.sigma"]
                    rotation, precision, shift = _rotate(
                        walks, evidence[own, own], slope[own], mode[own]
                    )
                    maps[f"{name}.rotation"], arrays[f"{name}.multiple"] = rotation, walks.data
                arrays[f"{name}.precision"], arrays[f"{name}.shift"] = precision, shift
            if parent := dict(variable.inputs).get("mu"):
                arrays[f"{name}.typical_sigma"] = _typical(parameters, priors, variable, "sigma")
                maps |= _children(parameters, variable, parent)

        if own := model.slices.get(TRANSITION):
            more = joint_pooling(parameters, priors, evidence[own, own], slope[own], mode[own])
            arrays, maps = arrays | more[0], maps | more[1]

        stiffness = np.sqrt(np.diag(curvature))
        sizes = np.r_[np.ones(len(plain)), np.diag(curvature)[given] ** -0.5]
        joined = np.hstack([whitening, regression])
        joined[np.abs(joined) * sizes * stiffness[plain, None] < NEGLIGIBLE] = 0
        maps["plain.map"] = sparse.csr_array(joined)
        if STANDARD in priors:
            precision, shift, response = _frailty_evidence(model, mode, plain, whitening)
            arrays[f"{STANDARD}.precision"], arrays[f"{STANDARD}.shift"] = precision, shift
            maps["plain.map"] = sparse.csr_array(sparse.hstack([maps["plain.map"], response]))
        arrays["plain.offset"] = mode[plain] - joined[:, len(plain) :] @ mode[given]

        starts = [_start(parameters, v, model, mode) for v in sampler_order(variables)]
        start, jitter = (np.concatenate(column) for column in zip(*starts, strict=True))
        return cls(arrays, maps, start, jitter)


def sampler_order(variables: tuple[Variable, ...]) -> list[Variable]:
    """The order of the variables in the sampler's vector: the plain ones first."""
    return sorted(variables, key=lambda variable: variable.kind != "plain")


def _conditional(
    curvature: np.ndarray, plain: np.ndarray, given: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Plain parameters are about mode + whitening @ z + regression @ (given - their mode)."""
    own = curvature[np.ix_(plain, plain)]
    root = linalg.cholesky(own + np.diag(1e-12 * np.diag(own)))
    regression = -linalg.cho_solve((root, False), curvature[np.ix_(plain, given)])
    return linalg.solve_triangular(root, np.eye(len(plain))), regression


def _frailty_evidence(
    model: LinearModel, mode: np.ndarray, plain: np.ndarray, whitening: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Matrix]:
    """What the data say of each frailty, and how the plain parameters respond to them."""
    likelihood, first = model.likelihood, model.design.layout.n_theta
    events = likelihood.event_sums[first:]

    def expected(point: np.ndarray) -> np.ndarray:
        return np.asarray(events - likelihood.value_and_gradient(model.matrix @ point)[1][first:])

    at_mode = np.maximum(expected(mode), 0)
    response = sparse.csr_array((len(plain), len(events)))
    if len(events) <= FEW_CLUSTERS and len(plain):
        steps = np.zeros((len(plain), len(mode)))
        steps[:, plain] = 1e-3 * whitening.T
        cross = np.array([expected(mode + step) - at_mode for step in steps]) / 1e-3
        response = sparse.csr_array(-whitening @ cross)
    # Expanded about the crude ratio, which for a large cluster is where its frailty lies.
    crude = np.log((events + 1) / (at_mode + 1))
    precision = at_mode * np.exp(crude)
    return precision, events - precision + precision * crude, response


def _rotate(
    walks: Matrix, evidence: np.ndarray, slope: np.ndarray, mode: np.ndarray
) -> tuple[Matrix, np.ndarray, np.ndarray]:
    """For each random walk, the basis in which both its prior and the evidence are diagonal."""
    blocks, precision, shift = [], [], []
    for own in np.split(np.arange(len(mode)), np.flatnonzero(np.diff(walks.indices)) + 1):
        multiple, block = walks.data[own], evidence[np.ix_(own, own)]
        values, vectors = linalg.eigh(block * np.outer(multiple, multiple))
        blocks.append(sparse.csr_array(vectors))
        precision.append(np.maximum(values, 0))
        shift.append(vectors.T @ (multiple * (slope[own] + block @ mode[own])))
    return (
        sparse.csr_array(sparse.block_diag(blocks)),
        np.concatenate(precision),
        np.concatenate(shift),
    )


def _quantile(parameters: Parameters, variable: Variable, probability: float) -> np.ndarray:
    arguments = {a: parameters.arguments[f"{variable.name}.{a}"] for a in variable.arguments}
    values = quantile(variable.family, arguments, probability)
    return np.log(np.maximum(values, 1e-300)) if variable.logged else values


def _normal_priors(parameters: Parameters) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """A mean and a standard deviation that resemble each variable's prior."""
    priors: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    for variable in parameters.structure.variables:
        if variable.kind in ("frailty", "random"):
            priors[variable.name] = np.zeros(1), np.ones(1)
            continue
        if not variable.inputs:
            low, middle, high = (_quantile(parameters, variable, p) for p in (0.25, 0.5, 0.75))
            priors[variable.name] = middle, (high - low) / (2 * _QUARTILE)
            continue
        # Generous scales, so that the likelihood is expanded near its own peak.
        if variable.kind == "horseshoe":
            sd = np.sqrt(_typical(parameters, priors, variable, "slab"))
        else:
            sd = _typical(parameters, priors, variable, "sigma") * (
                1 if variable.kind == "walk" else 5
            )
        priors[variable.name] = np.zeros(len(sd)), sd
    return priors


def _typical(
    parameters: Parameters,
    priors: dict[str, tuple[np.ndarray, np.ndarray]],
    variable: Variable,
    argument: str,
) -> np.ndarray:
    """A parameter of a hierarchical prior, with every scale at its prior median."""
    source = dict(variable.inputs)[argument]
    medians = np.concatenate([priors[part][0] for part in parameters.parts(source)])
    return np.asarray(
        parameters.maps[f"{variable.name}.{argument}"] @ parameters.maps[source] @ medians
    )


def _children(parameters: Parameters, child: Variable, parent: str) -> dict[str, Matrix]:
    """For each variable in `parent`, the sum over the elements that it is the mean of."""
    links = sparse.csr_array((parameters.maps[f"{child.name}.mu"] @ parameters.maps[parent]).T)
    parts = parameters.parts(parent)
    ends = np.cumsum([0, *(len(parameters.labels[part]) for part in parts)])
    return {f"{part}.children": links[ends[i] : ends[i + 1]] for i, part in enumerate(parts)}


def _start(
    parameters: Parameters, variable: Variable, model: LinearModel, mode: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    size = len(parameters.labels[variable.name])
    if variable.kind == "plain" or not variable.is_bounded:
        return np.zeros(size), np.full(size, 1.5 if variable.kind in ("frailty", "random") else 2.0)
    value, jitter = _quantile(parameters, variable, 0.5), 1.0
    if variable.name in (estimates := model.design.markers.rough_variables):
        low, high = (_quantile(parameters, variable, p) for p in (1e-4, 1 - 1e-4))
        value, jitter = np.clip(estimates[variable.name], low, high), 0.1
    if variable.kind == "bounded":
        low, high = (_quantile(parameters, variable, p) for p in (0.01, 0.99))
        value, jitter = np.clip(mode[model.slices[variable.name]], low, high), 0.2
    lower, upper = (parameters.arguments.get(f"{variable.name}.{a}") for a in ("lower", "upper"))
    if lower is None and upper is None:
        lower, upper = np.zeros(size), np.ones(size) if variable.family == "Beta" else None
    # PyMC's own transforms: the log of the distance from one bound, or the logit between two.
    above, below = (1 if lower is None else value - lower), (1 if upper is None else upper - value)
    return np.log(below if lower is None else above / below), np.full(size, jitter)
