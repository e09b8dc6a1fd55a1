"""Lays out stated markers: their parameters, and how their features reach the intensities.

A subject's markers are weighted sums of functions of time. The weights, with each marker measured
from its reference, are the subject's latent covariates.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from bayes_ms.design.covariances import Covariances
from bayes_ms.design.parameters import ParameterList
from bayes_ms.design.trajectories import Trajectory
from bayes_ms.errors import ModelError, unknown
from bayes_ms.numerics.bases import LEAST_CELLS
from bayes_ms.spec.markers import Feature, Marker

FIXED, SIGMA, STANDARD = "marker_coefficient", "marker_sigma", "marker_z"
CONCENTRATION = 2.0  # of the LKJ prior of the random effects' correlations


@dataclass(frozen=True)
class FeatureCoding:
    """Stands for a `Coding` in the effect of a marker's feature, which has a single column."""

    feature: Feature
    formula = SimpleNamespace(columns=())

    @property
    def labels(self) -> list[str]:
        return [str(self.feature)]

    terms = labels

    @property
    def typical(self) -> dict[str, Any]:
        return {}

    @property
    def unit(self) -> np.ndarray:
        own: Trajectory = self.feature.marker.coding
        by_kind = dict(value=2, slope=1 / own.time_sd, area=2 * own.time_sd)
        return np.array([own.sd * by_kind[self.feature.kind]])

    @property
    def sd(self) -> np.ndarray:
        return self.unit / 2

    def differences(self) -> list[tuple[str | None, str]]:
        return [(str(self.feature), "")]


class MarkerLayout:
    """`latent`, `fixed` and `random` give each marker's share of the vectors of those names."""

    def __init__(self, markers: Sequence[Marker]) -> None:
        self.markers = list({marker.name: marker for marker in markers}.values())
        self.names = [marker.name for marker in self.markers]
        self.trajectories: list[Trajectory] = [marker.coding for marker in self.markers]
        self.latent = _slices([own.size for own in self.trajectories])
        self.fixed = _slices([len(own.fixed_labels) for own in self.trajectories])
        self.random = _slices([len(own.random_labels) for own in self.trajectories])
        self.n_latent, self.n_fixed, self.n_random = (
            own[-1].stop if own else 0 for own in (self.latent, self.fixed, self.random)
        )
        self.covariance, self.first = Covariances("marker"), 0

    def __bool__(self) -> bool:
        return bool(self.markers)

    def index(self, name: str | None) -> int:
        names = self.names
        if not names:
            raise ModelError("The model has no Marker.")
        if name is None and len(names) > 1:
            raise ModelError(f"Say which marker, with marker=: {', '.join(names)}.")
        if name is not None and name not in names:
            raise ModelError(unknown("marker", name, names))
        return 0 if name is None else names.index(name)

    @property
    def covariates(self) -> list[str]:
        return [*dict.fromkeys(name for own in self.trajectories for name in own.covariates)]

    @property
    def breaks(self) -> np.ndarray:
        """Cells of the "time" clock on which a trajectory's exponential is nearly a polynomial."""
        high = max(own.span[1] for own in self.trajectories)
        return np.linspace(0, 2 * high, 2 * LEAST_CELLS + 1)

    def declare(self, parameters: ParameterList) -> None:
        """Add the markers' parameters, and their fixed effects to theta from `first`."""
        self.first, names, spreads = parameters.n_outputs, [], []
        for marker, own in zip(self.markers, self.trajectories, strict=True):
            stated: Any = marker
            for term in own.fixed_labels:
                label = f"{marker.name}: {term}"
                element = parameters.stated(FIXED, label, stated.prior[term])
                parameters.output(FIXED, [label], [element], [[1]])
            parameters.scale(SIGMA, marker.name, stated.sigma, exposed=True)
            names += [f"{marker.name}: {term}" for term in own.random_labels]
            spreads += [stated.spread[term] for term in own.random_labels]
        if names:
            self.covariance.declare(parameters, names, spreads, CONCENTRATION)

    def functions(self, feature: Feature, times: np.ndarray) -> np.ndarray:
        """The weights on the latent covariates that give a feature: (times, latent)."""
        k, weights = self.index(feature.marker.name), np.zeros((len(times), self.n_latent))
        distinct, at = np.unique(times, return_inverse=True)
        if len(times):
            weights[:, self.latent[k]] = self.trajectories[k].functions(distinct, feature.kind)[at]
        return weights

    def loadings(self, subjects: pd.DataFrame) -> np.ndarray:
        """The map from (fixed effects, random effects, 1) to each subject's latent covariates."""
        loadings = np.zeros((len(subjects), self.n_latent, self.n_fixed + self.n_random + 1))
        by_random = loadings[:, :, self.n_fixed :]
        for k, own in enumerate(self.trajectories):
            latent = self.latent[k]
            loadings[:, latent, self.fixed[k]], by_random[:, latent, self.random[k]] = own.loadings(
                subjects
            )
            loadings[:, latent.start, -1] = -own.mean
        return loadings

    def scales(self, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        """The residual standard deviations and the root, side by side, for each draw."""
        return np.hstack([draws[SIGMA], self.covariance.root(draws)])


def _slices(sizes: list[int]) -> list[slice]:
    ends = np.cumsum([0, *sizes]).tolist()
    return [slice(ends[i], ends[i + 1]) for i in range(len(sizes))]
