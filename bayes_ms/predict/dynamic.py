"""Predictions for subjects with a marker history, with their random effects integrated out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bayes_ms.data import checks
from bayes_ms.data.clocks import DeclaredClock
from bayes_ms.data.histories import Histories
from bayes_ms.data.problems import Problems
from bayes_ms.design.fitted import FittedIntensities, latent_columns
from bayes_ms.design.marker_data import with_visits
from bayes_ms.design.model_design import Design
from bayes_ms.display import in_order, number
from bayes_ms.errors import DataError, ModelError, listing
from bayes_ms.numerics.averages import COARSE, normal_rule
from bayes_ms.predict import cohorts, engine, requests
from bayes_ms.predict.arguments import interval_ends
from bayes_ms.predict.prediction import Prediction
from bayes_ms.predict.profiles import (
    Subjects,
    as_frame,
    covariate_columns,
    declared_clocks,
    state_numbers,
)
from bayes_ms.progress import Progress

DRAWS_AT_ONCE = 100
FORECAST_POINTS = 20_000  # over all draws


@dataclass(frozen=True, eq=False, repr=False)
class DynamicPrediction(Prediction):
    """A prediction that also forecasts the markers."""

    landmark: "Landmark" = field(kw_only=True)

    def markers(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each marker's true value, by (profile, marker, time), given all that is known at the
        start. It is the path that the marker would take were the subject to live."""
        return self.landmark.forecast(self.dataset["time"].to_numpy(), level)

    def plot_markers(self, *, level: float = 0.95, ax: Any = None) -> np.ndarray:
        """The measurements so far and the forecast: a panel for each profile and marker."""
        from bayes_ms.plots.markers import Path, paths

        landmark = self.landmark
        table = landmark.forecast(np.linspace(0, self.dataset["time"].max().item(), 60), level)
        shown = [
            Path(
                f"{landmark.data.ids.name} {id}",
                own.marker.name,
                table.loc[id].loc[own.marker.name],
                *own.of_subject(i),
            )
            for i, id in enumerate(landmark.data.ids)
            for own in landmark.design.markers.measurements
        ]
        return paths(shown, landmark.data.unit, ax, landmark.start)


class Landmark:
    """Subjects whose histories end at `start`. `scales` are the markers', for each draw."""

    def __init__(
        self,
        intensities: FittedIntensities,
        scales: np.ndarray,
        data: Histories,
        visits: Any,
        start: float,
        draws: int | None,
    ) -> None:
        fewer, self.coords = engine.thinned(intensities, draws)
        assert isinstance(fewer, FittedIntensities)
        self.intensities, self.scales = fewer, scales[fewer.draws]
        self.data, self.start, layout = data, start, intensities.layout
        effects = with_visits(layout.stated_effects, visits)
        self.design = Design(data, effects, dict(layout.stated_baseline), until=start)  # type: ignore[arg-type]
        self.points, self._prior_weights = normal_rule(layout.markers.n_random, COARSE)

    @cached_property
    def _joint(self) -> Any:
        return self.design.assemble(self.intensities.refinement).likelihood.parts["joint"]

    @cached_property
    def _maps(self) -> np.ndarray:
        return self.design.markers.latent_maps(self.intensities.theta, self.scales)

    def _weights(self, draw: int, points: np.ndarray, prior: np.ndarray | float) -> np.ndarray:
        """How likely each point is for each subject, given their events so far."""
        theta, scales = self.intensities.theta[draw], self.scales[draw]
        logs = self._joint.event_terms_at(theta, scales, points) + np.log(prior).reshape(-1, 1)
        return np.asarray(special.softmax(logs, axis=0))

    @cached_property
    def weights(self) -> np.ndarray:
        """(draws, points, subjects)"""
        draws = range(len(self.scales))
        return np.array([self._weights(d, self.points, self._prior_weights) for d in draws])

    def predict(
        self, times: Any, path: Any, extrapolate: bool, options: engine.Options
    ) -> DynamicPrediction:
        n, quiet = self.data.n_subjects, replace(options, progressbar=False)
        with Progress("Predicting", n, options.progressbar) as bar:
            datasets = []
            for i in range(n):
                datasets.append(self._one(i, times, path, extrapolate, quiet))
                bar.advance()
        whole = xr.concat(
            datasets,
            pd.Index(self.data.ids, name="profile"),
            data_vars="all",
            coords="minimal",
            compat="override",
        )
        whole["extrapolated"] = xr.concat([own["extrapolated"] for own in datasets], "any").any(
            "any"
        )
        whole = whole.set_coords("extrapolated").transpose(*self.coords, "profile", "time", ...)
        whole.attrs["error"] = max(own.attrs["error"] for own in datasets)
        return DynamicPrediction(whole, "Dynamic prediction", from_state=_no_matrix, landmark=self)

    def _one(
        self, i: int, times: Any, path: Any, extrapolate: bool, options: engine.Options
    ) -> xr.Dataset:
        """Each point is a profile, and each draw maps it to the subject's latent covariates."""
        whole, subjects, n = (
            replace(self.intensities, latent_maps=self._maps[:, i]),
            self._subjects,
            len(self.points),
        )
        z = pd.DataFrame(
            np.c_[self.points, np.ones(n)], columns=latent_columns(self.points.shape[1] + 1)
        )
        frame = subjects.frame.iloc[[i] * n].reset_index(drop=True).join(z)
        clocks = {name: np.full(n, own[i]) for name, own in subjects.at_zero.items()}
        rows = requests.each_profile(
            Subjects(frame, subjects.state[i], subjects.duration[i], clocks)
        )
        parts = []
        for chosen in np.array_split(
            np.arange(len(self.scales)), -(-len(self.scales) // DRAWS_AT_ONCE)
        ):
            request = requests.Request(
                whole.take(chosen), *rows, "", times, self.start, path, None, extrapolate, options
            )
            values = request.run().dataset.isel(chain=0, drop=True)
            weights = xr.DataArray(self.weights[chosen, :, i], dims=("draw", "profile"))
            parts.append(
                values.map(xr.dot, args=(weights,), dim="profile").assign_attrs(values.attrs)
            )
        joined = xr.concat(parts, "draw", coords="minimal", compat="override")
        joined.attrs["error"] = max(part.attrs["error"] for part in parts)
        shape = [len(own) for own in self.coords.values()]
        order = xr.DataArray(np.arange(len(self.scales)).reshape(shape), dims=("chain", "kept"))
        return (
            joined.drop_vars("draw").isel(draw=order).rename(kept="draw").assign_coords(self.coords)
        )

    @cached_property
    def _subjects(self) -> Subjects:
        data, intensities = self.data, self.intensities
        last = np.flatnonzero(np.roll(checks.opens_subject(data.rows), -1))
        rows, everything = data.rows.iloc[last], range(len(intensities.transitions))
        moved = (rows["destination"] >= 0).to_numpy()
        state = np.array(data.graph.states)[np.where(moved, rows["destination"], rows["source"])]
        duration = np.where(
            moved, 0, np.maximum(np.nan_to_num(self.start - rows["entered"].to_numpy()), 0)
        )
        used = [
            name for name in covariate_columns(intensities, everything) if name in data.covariates
        ]
        clocks = cohorts.clocks_on(
            intensities, data, declared_clocks(intensities, everything), last
        )
        return Subjects(cohorts.covariates_on(data, used, last), state, duration, clocks)

    def forecast(self, times: np.ndarray, level: float) -> pd.DataFrame:
        markers, n_draws = self.intensities.layout.markers, len(self.scales)
        shape = n_draws, -(-FORECAST_POINTS // n_draws), markers.n_random
        z = np.random.default_rng(0).standard_normal(shape)
        weights = np.array([self._weights(d, own, 1.0) for d, own in enumerate(z)])
        tables = {}
        for i, id in enumerate(self.data.ids):
            maps = self._maps[:, i]
            drawn = (np.pad(z, ((0, 0), (0, 0), (0, 1)), constant_values=1) @ maps.mT).reshape(
                -1, markers.n_latent
            )
            centres = np.c_[self.weights[:, :, i] @ self.points, np.ones(n_draws)]
            mean = np.einsum("djq,dq->j", maps, centres) / n_draws
            for marker in markers.markers:
                functions, offset = markers.functions(marker.value, times), marker.coding.mean
                lower, upper = np.quantile(
                    drawn @ functions.T,
                    interval_ends(level),
                    axis=0,
                    weights=weights[:, :, i].ravel(),
                    method="inverted_cdf",
                )
                columns = dict(estimate=functions @ mean, lower=lower, upper=upper)
                tables[id, marker.name] = (
                    pd.DataFrame(columns, pd.Index(times, name="time")) + offset
                )
        return in_order(pd.concat(tables, names=["profile", "marker"]))


def _no_matrix(state: str) -> xr.DataArray:
    raise ModelError(
        "A joint model has no one transition matrix: it depends on the history so far."
    )


def up_to(intensities: FittedIntensities, data: Histories, start: float) -> Histories:
    """The histories as they were known at `start`, when every subject must be under observation."""
    cohorts.check_matches(intensities, data)
    end = _end(intensities, start)
    rows = checks.observed_between(
        data.rows, None, np.full(len(data.all_ids), end), Problems(data.all_ids)
    )
    last = rows[np.roll(checks.opens_subject(rows), -1)]
    absorbed = (last["destination"] >= 0) & data.graph.is_absorbing[last["destination"]]
    present = data.all_ids[last["subject"][~absorbed & (last["stop"] >= start * (1 - 1e-10))]]
    if len(gone := data.ids.difference(present)):
        raise DataError(
            f"These subjects are not under observation at {number(start)}: {listing(gone)}. "
            "Leave them out, with data.subset()."
        )
    return replace(data, rows=rows.reset_index(drop=True))


def stayed(
    intensities: FittedIntensities,
    newdata: Any,
    visits: Any,
    state: Any,
    duration: Any,
    start: float,
) -> tuple[Histories, Any]:
    """Histories for rows of covariates that have been in one state since time 0, and the visits.

    One subject needs no id.
    """
    graph, frame, id = (
        intensities.graph,
        as_frame(newdata),
        intensities.layout.markers.trajectories[0].id,
    )
    states = state_numbers(graph, state, len(frame))
    could_return = np.isfinite(graph.distance[graph.destination, graph.source] * 1.0)[
        graph.source == 0
    ].any()
    unbroken = (
        not (states.any() or could_return) if duration is None else np.allclose(duration, start)
    )
    if (start or duration is not None) and not unbroken:
        raise ModelError(
            "With markers, a prediction depends on the whole history so far. Give newdata as "
            "Histories that reach the start; or say that the subject has been in this state from "
            "time 0, with duration= equal to start."
        )
    tables = (
        dict(visits)
        if isinstance(visits, Mapping) and set(visits) <= set(intensities.layout.markers.names)
        else {None: visits}
    )
    tables = {
        name: as_frame(own, "visits")
        for name, own in tables.items()
        if own is not None and len(own)
    }
    if id not in frame:
        seen = pd.unique(
            np.concatenate(
                [[], *(own[id].to_numpy(object) for own in tables.values() if id in own)]
            )
        )
        if tables and (len(frame) > 1 or len(seen) > 1):
            raise DataError(f"newdata needs the column {id!r}, to say whose the visits are.")
        frame = frame.assign(**{id: list(seen) or range(len(frame))})
    if len(frame) == 1:
        tables = {
            name: own if id in own else own.assign(**{id: frame[id].iloc[0]})
            for name, own in tables.items()
        }
    if frame[id].duplicated().any():
        raise DataError(
            f"newdata must have one row for each {id!r}. Give the measurements as visits=."
        )
    own = {
        "(start)": 0.0,
        "(stop)": _end(intensities, start),
        "(from)": np.array(graph.states)[states],
        "(to)": None,
    }
    columns: dict[str, Any] = dict(
        zip(("start", "stop", "source", "destination"), own, strict=True)
    )
    data = Histories.from_intervals(
        frame.assign(**own), graph, id=id, unit=intensities.unit, entered="start", **columns
    )
    ordered = frame.set_index(id, drop=False).loc[data.all_ids]
    names = declared_clocks(intensities, range(len(graph.transitions)))
    clocks = {
        n: DeclaredClock(intensities.clocks[n], intensities.clocks[n].at_zero(ordered))
        for n in names
    }
    return replace(data, declared_clocks=clocks), tables.get(None, tables)


def _end(intensities: FittedIntensities, start: float) -> float:
    """Histories cannot be empty, so those of a prediction from 0 last for an instant."""
    return max(start, 1e-9 * intensities.follow_up[1])
