"""Each subject's log-likelihood in a joint model, with the random effects integrated out."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import special

from bayes_ms.design.model_design import Design
from bayes_ms.design.pointwise import Pointwise
from bayes_ms.numerics.averages import normal_rule

PARTS = ("markers", "events given markers")


def joint_log_likelihood(
    design: Design, thetas: np.ndarray, scales: np.ndarray, refinement: int
) -> np.ndarray:
    """(draws, subjects, PARTS). The markers' is exact, and the events' is by quadrature over the
    random effects that the subject's measurements allow."""
    pointwise = Pointwise(design, refinement)
    joint: Any = pointwise.joint
    points, weights = normal_rule(design.layout.markers.n_random, coarse=True)

    def one(theta: np.ndarray, own_scales: np.ndarray) -> np.ndarray:
        terms = joint.event_terms_at(theta, own_scales, points) + np.log(weights)[:, None]
        events = pointwise.log_likelihood(theta) + special.logsumexp(terms, axis=0)
        return np.column_stack([design.markers.log_likelihood(theta, own_scales), events])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.array(list(pool.map(one, thetas, scales)))
