"""Coordinates for pooled effects whose covariates are nearly collinear.

Standardised one at a time, their coefficients leave a ridge that moves with the spreads. So all
levels are standardised together, by a sparse factorisation of their precision given the spreads.
It is in steps: each coefficient's from its source's mean, each of those from the common mean, and
the common mean itself. Their prior precision is diagonal.
"""

from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from bayes_ms.design.parameters import Parameters, Structure
from bayes_ms.numerics.sparse import Matrix, selection

TRANSITION, SOURCE, COMMON = "pooled_transition", "pooled_source", "pooled_common"
LINKED = 0.5  # a correlation in the evidence from which two coefficients are kept together
NARROW = 0.1  # the least eigenvalue of their correlations, below which there is a ridge
MOST_UPDATES = 300_000  # beyond which factorising would cost more than the ridge


def pooled_names(structure: Structure) -> list[str]:
    """The variables, in the order in which they are eliminated."""
    return [TRANSITION, SOURCE, *(v.name for v in structure.variables if v.kind == "common")]


def joint_pooling(
    parameters: Parameters,
    priors: dict[str, tuple[np.ndarray, np.ndarray]],
    evidence: np.ndarray,
    slope: np.ndarray,
    mode: np.ndarray,
) -> tuple[dict[str, np.ndarray], dict[str, Matrix]]:
    """The arrays and maps, or none if they are not needed. The evidence is of the transitions'."""
    structure, scale = parameters.structure, np.sqrt(np.maximum(np.diag(evidence), 1e-300))
    correlation = evidence / scale / scale[:, None]
    part = csgraph.connected_components(np.abs(correlation) > LINKED)[1]
    kept = (part == part[:, None]) & (np.diag(evidence) > 0)[:, None]
    linked = np.bincount(part)[part] > 1
    least = np.linalg.eigvalsh((correlation * kept)[np.ix_(linked, linked)]).min(initial=1)
    bounded = any(v.kind == "common" and v.is_bounded for v in structure.variables)
    if bounded or not -1e-8 < least < NARROW:
        return {}, {}

    to_source, to_common = (
        parameters.maps[f"{child}.mu"] @ parameters.maps[parent]
        for child, parent in ((TRANSITION, SOURCE), (SOURCE, COMMON))
    )
    own, sources, commons = (sparse.eye_array(n) for n in (len(mode), *to_common.shape))
    values = sparse.block_array(
        [
            [own, to_source, to_source @ to_common],
            [None, sources, to_common],
            [None, None, commons],
        ],
        format="csr",
    )
    coefficients, evidence = values[: len(mode)], sparse.csr_array(evidence * kept)
    precision = sparse.csr_array(coefficients.T @ evidence @ coefficients)
    if (plan := _elimination(precision)) is None:
        return {}, {}
    below, updates = plan
    mean, sd = (
        np.concatenate([priors[name][i] for name in pooled_names(structure)[2:]]) for i in (0, 1)
    )
    shift, n = coefficients.T @ (slope + evidence @ mode), values.shape[0]
    shift[-len(mean) :] += mean / sd**2
    arrays = {
        "pooled.diagonal": precision.diagonal(),
        "pooled.lower": precision[below[0], below[1]],
        "pooled.common": sd**-2,
        "pooled.shift": shift,
        "pooled.below": below,
        "pooled.updates": updates,
    }
    return arrays, {"pooled.values": values, "pooled.columns": selection(below[1], n)}


def _elimination(matrix: Matrix) -> tuple[np.ndarray, np.ndarray] | None:
    """The rows and columns of the factor's lower entries, and the updates of `eliminate`."""
    n, lower = matrix.shape[0], sparse.tril(matrix, -1, format="csc")
    rows = [set(own.tolist()) for own in np.split(lower.indices, lower.indptr[1:-1])]
    for own in filter(None, rows):
        rows[min(own)] |= own - {min(own)}
    if sum(len(own) ** 2 for own in rows) > 2 * MOST_UPDATES:
        return None
    below = sorted((i, j) for j, own in enumerate(rows) for i in own)
    at = {(j, j): j for j in range(n)} | {entry: n + e for e, entry in enumerate(below)}
    updates = [
        (at[i, k], at[i, j], at[k, j], j)
        for j, own in enumerate(rows)
        for k, i in combinations_with_replacement(sorted(own), 2)
    ]
    return np.array(below, dtype=np.int64).T, np.array(updates, dtype=np.int64)
