"""Each subject's log-likelihood in a joint model, with the random effects integrated out."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import special

from bayes_ms.design.assembly import Assembly
from bayes_ms.design.model_design import Design
from bayes_ms.design.pointwise import Pointwise
from bayes_ms.numerics.averages import ADAPTED, COARSE, normal_rule

ADAPTING_DRAWS = 8


class JointLikelihood:
    """The markers' part is exact. The events' is by quadrature over the random effects that the
    subject's measurements allow. `scales` are the markers', with a row for each of `thetas`."""

    def __init__(
        self, design: Design, thetas: np.ndarray, scales: np.ndarray, refinement: int
    ) -> None:
        self.design, self.thetas, self.scales = design, thetas, scales
        self._pointwise = Pointwise(design, refinement)
        self._driven: dict[int, Any] = {
            own.index: Assembly(curves, design, design.n_theta, refinement).likelihood.parts[
                "joint"
            ]
            for own in design.layout.transitions
            if own.associations and (curves := [c for c in design.curves if c.transition is own])
        }
        self._points, self._log_weights = self._adapted_rule()

    def evaluate(self, parts: bool) -> np.ndarray:
        """(draws, subjects, columns): the markers, the events given them and, with `parts`, each
        transition's events taken alone."""
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return np.array(list(pool.map(lambda d: self._one(d, parts), range(len(self.thetas)))))

    def _one(self, draw: int, parts: bool) -> np.ndarray:
        theta, scales = self.thetas[draw], self.scales[draw]
        terms = self._terms(draw, self._points)
        by_transition = np.subtract(*self._pointwise.terms(theta))
        events = by_transition.sum(axis=1) + self._integral(sum(terms.values()))
        for k in terms if parts else ():
            by_transition[:, k] += self._integral(terms[k])
        markers = self.design.markers.log_likelihood(theta, scales)
        return np.column_stack([markers, events, *[by_transition] * parts])

    def _terms(self, draw: int, points: np.ndarray) -> dict[int, np.ndarray]:
        theta, scales = self.thetas[draw], self.scales[draw]
        return {k: own.event_terms_at(theta, scales, points) for k, own in self._driven.items()}

    def _integral(self, terms: Any) -> np.ndarray:
        logs = terms + self._log_weights
        top = logs.max(axis=0)
        return np.asarray(top + np.log(np.exp(logs - top).sum(axis=0)))

    def _adapted_rule(self) -> tuple[np.ndarray, np.ndarray]:
        """Points (points, effects, subjects) where each subject's events put their z, and log
        weights. That place moves little from draw to draw, so it is found once."""
        q, n = self.design.layout.markers.n_random, self.design.data.n_subjects
        nodes, weights = normal_rule(q, COARSE)
        chosen = np.linspace(0, len(self.thetas) - 1, ADAPTING_DRAWS).astype(int)
        prior = np.log(weights)[:, None] + np.zeros(n)
        shares = np.mean(
            [special.softmax(prior + sum(self._terms(d, nodes).values()), axis=0) for d in chosen],
            axis=0,
        )
        mean = shares.T @ nodes
        spread = np.einsum("gn,gj,gk->njk", shares, nodes, nodes) - mean[:, None] * mean[..., None]
        # A little of the prior's spread, in case one node took all the weight.
        root = np.linalg.cholesky(0.98 * spread + 0.02 * np.eye(q))
        nodes, weights = normal_rule(q, ADAPTED)
        points = np.ascontiguousarray(mean.T + np.einsum("njk,gk->gjn", root, nodes))
        own = np.log(weights) + (nodes**2).sum(axis=1) / 2
        return points, own[:, None] - (points**2).sum(axis=1) / 2 + np.linalg.slogdet(root)[1]
