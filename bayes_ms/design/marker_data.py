"""Markers on particular data: their measurements, and whatever they leave to the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bayes_ms import limits
from bayes_ms.data import checks
from bayes_ms.data.histories import Histories
from bayes_ms.data.problems import Problems
from bayes_ms.data.visits import Visits, read_visits
from bayes_ms.design.markers import SIGMA, MarkerLayout
from bayes_ms.design.prior_choice import check_keys, choose
from bayes_ms.design.trajectories import MarkerFormula, Trajectory
from bayes_ms.errors import DataError, ModelError
from bayes_ms.spec.markers import Feature, Marker
from bayes_ms.spec.priors import Prior

if TYPE_CHECKING:
    from bayes_ms.numerics.mixed import MarkerSums

PRIOR_SD = 2.5  # of default priors, in standard deviations of the response


@dataclass(frozen=True, eq=False)
class Measurements:
    """`marker` has every default stated. `y`, `x` and `z` have a row for each of `visits`."""

    marker: Marker
    visits: Visits
    y: np.ndarray
    x: np.ndarray
    z: np.ndarray

    @classmethod
    def of(cls, marker: Marker, data: Histories, until: float | None = None) -> Self:
        frame, own = marker.visits, marker.coding
        if frame is None and until is None:
            raise DataError(f"The marker {marker.name!r} has no visits.")
        columns = [] if frame is None else list(frame.columns)
        formula = (
            own.formula if own else MarkerFormula.of(marker.formula, [*columns, *data.covariates])
        )
        # Simulated visits hold the response itself, in a column such as "log(bili)".
        direct = own and marker.response in set(columns) - set(formula.response.columns)
        used = dict.fromkeys(name for part in formula.parts for name in part.columns)
        visits = read_visits(
            data,
            frame,
            id=formula.id,
            time=marker.time,
            unit=marker.unit,
            measured=[marker.response] if direct else formula.response.columns,
            covariates=[name for name in used if name != marker.time],
            factors={name for part in formula.parts for name in part.factors},
            until=until,
        )
        own = own or _learn(formula, marker.time, visits, data)
        y = visits.measured.iloc[:, 0].to_numpy(float)
        if len(y) and not direct:
            y = own.response.matrix(visits.measured)[:, 0]
        problems = Problems(data.ids)
        remedy = "Change the transform, or correct the values."
        problems.add(
            f"The marker {marker.name!r} is not finite", visits.subject[~np.isfinite(y)], remedy
        )
        problems.raise_faults()
        if not own.sd > 0:
            raise DataError(f"The marker {marker.name!r} has the same value at every visit.")
        x, z = np.empty((0, len(own.fixed_labels))), np.empty((0, len(own.random_labels)))
        if len(y):
            x, z = own.design(visits.subjects.iloc[visits.subject], visits.times)
        bad = ~np.isfinite(np.hstack([x, z])).all(axis=1)
        problems.add(
            f"A term of the marker {marker.name!r} is not finite", visits.subject[bad], remedy
        )
        problems.raise_faults()
        return cls(marker if marker.coding else _stated(marker, own, x, z), visits, y, x, z)

    def restricted(self, subjects: np.ndarray) -> Self:
        """Of the subjects at these positions, which increase."""
        visits, kept = self.visits, np.isin(self.visits.subject, subjects)
        own = replace(
            visits,
            subject=np.searchsorted(subjects, visits.subject[kept]),
            times=visits.times[kept],
            measured=visits.measured[kept],
            subjects=visits.subjects.iloc[subjects].reset_index(drop=True),
        )
        return replace(self, visits=own, y=self.y[kept], x=self.x[kept], z=self.z[kept])

    def of_subject(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        """The times and values of one subject's measurements."""
        own = self.visits.subject == position
        return self.visits.times[own], self.y[own]


def _learn(formula: MarkerFormula, time: str, visits: Visits, data: Histories) -> Trajectory:
    # Splines must reach both ends of follow-up, and factors must know subjects with no visit.
    unseen = np.setdiff1d(np.arange(data.n_subjects), visits.subject)
    frame = visits.subjects.take(np.r_[visits.subject, unseen, 0, 0]).reset_index(drop=True)
    times = np.r_[visits.times, np.zeros(len(unseen) + 1), data.rows["stop"].max()]
    return Trajectory.learn(formula, time, visits.measured, frame.assign(**{time: times}))


def _stated(marker: Marker, own: Trajectory, x: np.ndarray, z: np.ndarray) -> Marker:
    def reach(columns: np.ndarray, has_intercept: bool) -> np.ndarray:
        """The size of each coefficient at which its column could account for the response."""
        spread, size = columns.std(axis=0), np.sqrt(np.mean(columns**2, axis=0))
        sizes = own.sd / np.where(spread > 1e-9 * size, spread, np.where(size > 0, size, 1))
        if has_intercept:
            # The intercept is at zero, which may be far from the covariates.
            sizes[0] = np.hypot(own.sd, np.linalg.norm(sizes[1:] * columns[:, 1:].mean(axis=0)))
        return np.asarray(sizes)

    check_keys(marker.prior, own.fixed_labels, "fixed term")
    check_keys(marker.spread, own.random_labels, "random term")
    prior = {
        term: choose(
            marker.prior, [term], Prior("Normal", mu=own.mean * (i == 0), sigma=PRIOR_SD * size)
        )
        for i, (term, size) in enumerate(zip(own.fixed_labels, reach(x, True), strict=True))
    }
    spread = {
        term: choose(marker.spread, [term], Prior("HalfNormal", sigma=size))
        for term, size in zip(own.random_labels, reach(z, own.random_intercept), strict=True)
    }
    sigma = marker.sigma or Prior("HalfNormal", sigma=own.sd)
    return replace(marker, coding=own, prior=prior, spread=spread, sigma=sigma)


def with_visits[E](effects: Sequence[E], visits: Any) -> list[E]:
    """The effects with other measurements: one table for every marker, or a dict by name."""

    def moved(effect: Any) -> Any:
        if not isinstance(feature := getattr(effect, "formula", None), Feature):
            return effect
        own = visits.get(feature.marker.name) if isinstance(visits, Mapping) else visits
        return replace(effect, formula=replace(feature, marker=replace(feature.marker, visits=own)))

    features = (getattr(effect, "formula", None) for effect in effects)
    names = [own.marker.name for own in features if isinstance(own, Feature)]
    check_keys(visits, names, "marker", "visits=")
    return [moved(effect) for effect in effects]


def measure(
    markers: Sequence[Marker], data: Histories, until: float | None
) -> dict[str, Measurements]:
    """Each distinct marker's measurements, by its name."""
    distinct: dict[str, Any] = {}
    for marker in markers:
        first = distinct.setdefault(marker.name, marker)
        if not _alike(first, marker):
            raise ModelError(f"Two different markers are called {marker.name!r}. Give one name=.")
    if distinct:
        check_followed_throughout(data)
    return {name: Measurements.of(marker, data, until) for name, marker in distinct.items()}


def _alike(a: Marker, b: Marker) -> bool:
    stated = "formula", "time", "unit", "prior", "sigma", "spread"
    same_visits = b.visits is None if a.visits is None else a.visits.equals(b.visits)
    return same_visits and all(getattr(a, name) == getattr(b, name) for name in stated)


def check_followed_throughout(data: Histories) -> None:
    rows, problems = data.rows, Problems(data.all_ids)
    since = np.where(checks.opens_subject(rows), 0, checks.before(rows, "stop"))
    problems.add(
        "Markers do not combine with delayed entry or gaps, because those who were seen are a "
        "selection on their trajectories. Observation starts after time 0, or breaks off",
        rows["subject"].to_numpy()[rows["start"].to_numpy() != since],
        "Count time from each subject's entry, put the other time scale in clocks=, and end each "
        "history at its first gap.",
    )
    problems.raise_faults()


@dataclass(frozen=True, eq=False)
class MarkerData:
    """The measurements of all of a layout's markers, for the subjects of one `Histories`."""

    layout: MarkerLayout
    measurements: list[Measurements]

    @cached_property
    def subjects(self) -> pd.DataFrame:
        frame = pd.concat([own.visits.subjects for own in self.measurements], axis=1)
        return frame.loc[:, ~frame.columns.duplicated()]

    @cached_property
    def loadings(self) -> np.ndarray:
        return self.layout.loadings(self.subjects)

    @cached_property
    def sums(self) -> "MarkerSums":
        from bayes_ms.numerics.mixed import MarkerSums  # brings in Numba

        parts = [(own.visits.subject, own.y, own.x, own.z) for own in self.measurements]
        return MarkerSums.of(parts, len(self.subjects))

    def latent_maps(
        self, thetas: np.ndarray, scales: np.ndarray, subjects: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """For each draw and subject, the map from (z, 1) to the latent covariates."""
        from bayes_ms.numerics.mixed import condition

        layout, loadings, sums = self.layout, self.loadings[subjects], self.sums
        by_subject = {
            n: np.ascontiguousarray(getattr(sums, n)[:, subjects]) for n in ("zz", "zy", "zx")
        }
        sums, q = sums._replace(**by_subject), layout.n_random
        limits.check_memory(
            "The trajectories", len(thetas) * loadings[..., : q + 1].size, "Use fewer draws."
        )
        maps = np.empty((len(thetas), len(loadings), layout.n_latent, q + 1))
        for own, beta, own_scales in zip(
            maps, thetas[:, layout.first :].copy(), scales, strict=True
        ):
            inverse, u, _ = condition(beta, own_scales.copy(), sums)
            own[..., :q] = loadings[..., layout.n_fixed : -1] @ inverse.reshape(q, q, -1).T
            own[..., q] = loadings[..., : layout.n_fixed] @ beta + loadings[..., -1]
            own[..., q] += np.einsum("njq,qn->nj", own[..., :q], u)
        return maps

    def log_likelihood(self, theta: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """Of each subject's measurements, with the random effects integrated out."""
        from bayes_ms.numerics.mixed import condition, subject_terms

        beta, scales = theta[self.layout.first :].copy(), scales.copy()
        total: np.ndarray = subject_terms(
            scales, len(self.measurements), *condition(beta, scales, self.sums)[:2]
        )
        for own, fixed, sigma in zip(self.measurements, self.layout.fixed, scales, strict=False):
            terms = ((own.y - own.x @ beta[fixed]) / sigma) ** 2 / 2 + np.log(
                np.sqrt(2 * np.pi) * sigma
            )
            total -= np.bincount(own.visits.subject, terms, len(total))
        return total

    @cached_property
    def rough_estimates(self) -> tuple[np.ndarray, np.ndarray]:
        """The fixed effects and the scales, from the measurements alone."""
        from bayes_ms.numerics.mixed import rough_estimates

        sigma = np.array([own.sd / 2 for own in self.layout.trajectories])
        sd = [
            s / np.sqrt(np.mean(own.z**2, axis=0) + 1e-300)
            for s, own in zip(sigma, self.measurements, strict=True)
        ]
        return rough_estimates(self.sums, sigma, np.concatenate(sd))

    @property
    def rough_variables(self) -> dict[str, np.ndarray]:
        """Those scales as the model's variables."""
        if not self.layout:
            return {}
        sigma, root = np.split(self.rough_estimates[1], [len(self.measurements)])
        (factor,) = self.layout.covariance.factors(root[None])
        return {SIGMA: sigma} | self.layout.covariance.variables_at(factor[0])
