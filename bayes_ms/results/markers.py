"""What a joint model says of its markers, apart from their association with events."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_ms.design.covariances import Covariances
from bayes_ms.design.markers import FIXED, SIGMA, STANDARD
from bayes_ms.display import in_order
from bayes_ms.errors import ModelError, unknown
from bayes_ms.results.base import checked_times
from bayes_ms.results.ratios import curve_times
from bayes_ms.results.values import Draws

if TYPE_CHECKING:
    from bayes_ms.results.fit import Sampled

CHECK_DRAWS = 200
CHECK_BINS = 8


def correlation_table(
    covariances: Covariances, root: np.ndarray, level: float, interval: str
) -> dict[str, pd.DataFrame]:
    if not (draws := covariances.correlations(root)):
        return {}
    table = Draws(np.array(list(draws.values()))).table(level, interval)
    return {"correlation": table.set_axis(list(draws))}


class Markers:
    """Methods of `Fit`."""

    @property
    def _own(self) -> "Sampled":
        return cast("Sampled", self)

    def marker_parameters(self, *, level: float = 0.95, interval: str = "eti") -> pd.DataFrame:
        """Fixed effects, residual SDs, and the random effects' SDs and correlations."""
        markers = self._own._layout.markers
        root = self._marker_scales[:, len(markers.names) :]
        names = {"fixed effect": FIXED, "residual sd": SIGMA, "random sd": markers.covariance.sd}
        tables = {text: self._own._table(name, level, interval) for text, name in names.items()}
        tables |= correlation_table(markers.covariance, root, level, interval)
        return pd.concat(tables, names=["quantity", "label"])

    def trajectory(
        self,
        times: ArrayLike | None = None,
        *,
        marker: str | None = None,
        subject: object = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        extrapolate: bool = False,
    ) -> pd.DataFrame:
        """A marker's true value by time: the population's mean, or one `subject`'s.

        The population's is `at` stated covariates, by default their means and first levels. It is
        the mean had nobody left, and so differs from the mean of those who were still measured.
        """
        markers = self._own._layout.markers
        stated = markers.markers[markers.index(marker)]
        span = stated.coding.span
        readings = (
            curve_times(span, [])
            if times is None
            else checked_times(times, "time", span, extrapolate)
        )
        values = markers.functions(stated.value, readings) @ self._latent(subject, at).T
        return (
            Draws(values + stated.coding.mean)
            .table(level)
            .set_axis(pd.Index(readings, name="time"))
        )

    def marker_residuals(self, marker: str | None = None) -> pd.DataFrame:
        """Each measurement, its subject's fitted value, and their difference in residual SDs."""
        own, fitted, sigma = self._at_visits(marker)
        mean, data = fitted.mean(axis=0), self._own.model.data
        index = pd.MultiIndex.from_arrays(
            [data.ids[own.visits.subject], own.visits.times], names=["id", "time"]
        )
        return pd.DataFrame(
            dict(observed=own.y, fitted=mean, residual=(own.y - mean) / sigma.mean()), index
        )

    def check_marker(
        self, marker: str | None = None, *, level: float = 0.95, random_seed: Any = 0
    ) -> pd.DataFrame:
        """Quantiles of the measurements in periods of time, against those of repeated measurements.

        Each repeat is at the same visits, about the same subjects' trajectories, so that dropout
        does not set it apart from the data.
        """
        own, fitted, sigma = self._at_visits(marker)
        repeats = fitted + sigma[:, None] * np.random.default_rng(random_seed).standard_normal(
            fitted.shape
        )
        times, quantiles, tables = own.visits.times, [0.1, 0.5, 0.9], []
        cuts = np.unique(np.quantile(times, np.arange(1, CHECK_BINS) / CHECK_BINS))
        periods = np.searchsorted(cuts, times)
        for inside in (periods == period for period in np.unique(periods)):
            table = (
                Draws(np.quantile(repeats[:, inside], quantiles, axis=1))
                .table(level)
                .drop(columns="se")
            )
            observed = np.quantile(own.y[inside], quantiles)
            tables.append(
                table.assign(observed=observed, time=times[inside].mean(), quantile=quantiles)
            )
        return pd.concat(tables).set_index(["time", "quantile"])

    def plot_trajectory(
        self,
        subjects: Any = None,
        *,
        marker: str | None = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        ax: Any = None,
    ) -> np.ndarray:
        """`trajectory` over the measurements: the population's, or each of `subjects`'."""
        from bayes_ms.plots.markers import paths

        listed = subjects if pd.api.types.is_list_like(subjects) else [subjects]
        shown = [self._path(marker, subject, at, level) for subject in listed]
        return paths(shown, self._own._intensities().unit, ax)

    def plot_marker_checks(self, marker: str | None = None, *, ax: Any = None) -> np.ndarray:
        """Residuals against time and against the normal distribution, and `check_marker`."""
        from bayes_ms.plots.markers import checks

        markers = self._own._layout.markers
        name, unit = markers.names[markers.index(marker)], self._own.model.data.unit
        return checks(self.marker_residuals(marker), self.check_marker(marker), name, unit, ax)

    def marker_multiplier(
        self,
        times: ArrayLike | None = None,
        *,
        marker: str | None = None,
        subject: object = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """A trajectory m(t), the association alpha(t) with its value, and the factor that they
        put on the intensity, exp(alpha(t) * (m(t) - reference)); by (quantity, group, time)."""
        own, markers = self._own, self._own._layout.markers
        path = self._path(marker, subject, at, level, times)
        stated, readings = markers.markers[markers.index(marker)], path.table.index.to_numpy()
        centred = markers.functions(stated.value, readings) @ self._latent(subject, at).T
        tables = {("marker", path.title): path.table}
        products = {}
        for ratio in (r for r in own._ratios(1, None, None) if r.term == stated.name):
            if ratio.shape and ratio.shape.clock != "time":
                raise ModelError(
                    f"This association varies along {ratio.shape.clock!r}. Use plot_varying()."
                )
            alpha = own._log_ratio(ratio, readings)
            product = Draws(alpha.values * centred).table(level, exp=True)
            tables["association", ratio.group.label] = alpha.table(level).set_axis(path.table.index)
            products["multiplier", ratio.group.label] = product.set_axis(path.table.index)
        if len(tables) == 1:
            raise ModelError(f"No effect uses the value of {stated.name!r}.")
        return in_order(
            pd.concat(tables | products, names=["quantity", "group"]).drop(columns="se")
        )

    def plot_association(self, *, ax: Any = None, **options: Any) -> np.ndarray:
        """The three quantities of `marker_multiplier`, whose arguments it takes, side by side."""
        from bayes_ms.plots.markers import association

        markers = self._own._layout.markers
        stated = markers.markers[markers.index(options.get("marker"))]
        unit = self._own._intensities().unit
        return association(
            self.marker_multiplier(**options), stated.name, stated.coding.mean, unit, ax
        )

    @property
    def _marker_scales(self) -> np.ndarray:
        markers = self._own._layout.markers
        if not markers:
            raise ModelError("The model has no Marker.")
        return markers.scales(
            {name: self._own._flat(name) for name in (SIGMA, *markers.covariance.quantities)}
        )

    def _measured(self) -> Any:
        if self._own._group != "posterior" or self._own._cohort() is None:
            raise ModelError(
                "A subject's own trajectory needs a fit that holds the subjects' data."
            )
        return self._own.model.design.markers

    def _subjects_latent(self, chosen: np.ndarray, draws: Any = slice(None)) -> np.ndarray:
        """(draws, subjects, latent covariates), for subjects at these positions."""
        own, measured = self._own, self._measured()
        z = (
            own.idata["posterior"][STANDARD]
            .to_numpy()
            .reshape(-1, own._layout.markers.n_random, len(measured.subjects))
        )
        maps = measured.latent_maps(own._theta.values.T[draws], self._marker_scales[draws], chosen)
        return np.asarray(
            np.einsum("dnjq,dqn->dnj", maps[..., :-1], z[draws][..., chosen]) + maps[..., -1]
        )

    def _position(self, subject: object) -> int:
        self._measured()
        if subject not in (ids := self._own.model.data.ids):
            raise ModelError(unknown("subject", subject, ids[:20]))
        return int(ids.get_indexer(pd.Index([subject]))[0])

    def _latent(self, subject: object, at: Mapping[str, Any] | None) -> np.ndarray:
        markers = self._own._layout.markers
        if subject is not None:
            if at:
                raise ModelError(
                    "A subject has covariates already. Give subject= or at=, not both."
                )
            return self._subjects_latent(np.array([self._position(subject)]))[:, 0]
        typical = {
            name: value for own in markers.trajectories for name, value in own.typical.items()
        }
        for name in (at or {}).keys() - typical.keys():
            raise ModelError(unknown("covariate of the markers", name, typical))
        loadings = markers.loadings(pd.DataFrame([typical | dict(at or {})]))[0]
        return np.asarray(
            self._own._flat(FIXED) @ loadings[:, : markers.n_fixed].T + loadings[:, -1]
        )

    def _path(
        self,
        marker: str | None,
        subject: object,
        at: Mapping[str, Any] | None,
        level: float,
        times: ArrayLike | None = None,
    ) -> Any:
        from bayes_ms.plots.markers import Path

        markers, data = self._own._layout.markers, self._own._cohort()
        k, title, points = markers.index(marker), "Population", (np.empty(0), np.empty(0))
        if subject is not None:
            i, ids = self._position(subject), self._own.model.data.ids
            title, points = f"{ids.name} {subject}", self._measured().measurements[k].of_subject(i)
            rows = self._own.model.data.rows
            end = rows["stop"][self._own.model.data.all_ids[rows["subject"]] == subject].max()
            times = curve_times((0, end), []) if times is None else times
        elif data is not None:
            own = self._own.model.design.markers.measurements[k]
            points = own.visits.times, own.y
        table = self.trajectory(times, marker=marker, subject=subject, at=at, level=level)
        return Path(title, markers.names[k], table, *points)

    def _at_visits(self, marker: str | None) -> tuple[Any, np.ndarray, np.ndarray]:
        """A marker's measurements, with its true values there and its residual SD, by draw."""
        markers, scales = self._own._layout.markers, self._marker_scales
        k = markers.index(marker)
        own, draws = (
            self._measured().measurements[k],
            slice(None, None, max(len(scales) // CHECK_DRAWS, 1)),
        )
        latent = self._subjects_latent(np.arange(len(own.visits.subjects)), draws)
        functions = markers.functions(markers.markers[k].value, own.visits.times)
        fitted = np.array([(one[own.visits.subject] * functions).sum(axis=1) for one in latent])
        return own, fitted + own.marker.coding.mean, scales[draws, k]
