"""Prediction, simulation and scores where the model may have markers."""

from typing import Any

import numpy as np

from bayes_ms.data.histories import Histories
from bayes_ms.errors import ModelError
from bayes_ms.results.markers import Markers
from bayes_ms.results.predicting import Predicting

PREDICTION_DRAWS = 200
SCORE_DRAWS = 20
VISITS = 11


class Dynamic(Markers, Predicting):
    """Without markers, each method is that of `Predicting`."""

    def predict(
        self, newdata: Any = None, times: Any = None, *, visits: Any = None, **options: Any
    ) -> Any:
        """With markers, it predicts for subjects as they are known at `start`, the landmark.

        `visits` are their measurements, in the form of the marker's own table, or a dict of such
        by marker. Those after `start` are not used. `newdata` is `Histories` that reach `start`,
        or rows for subjects who have stayed in their first state. It uses 200 `draws` by default.
        """
        if not self._has_markers(visits):
            return super().predict(newdata, times, **options)
        return self._dynamic(newdata, times, visits, **options)

    def simulate(self, newdata: Any = None, *, visits: Any = None, **options: Any) -> Any:
        """With markers, it returns `(data, visits)`, with new random effects for every subject.

        `visits` are the times of measurement: by default 11, evenly from 0 to the end of
        follow-up. Subjects start at 0, and are by default the model's own.
        """
        if not self._has_markers(visits):
            return super().simulate(newdata, **options)
        return self._simulate_markers(newdata, visits, **options)

    def score(self, data: Histories, times: Any, *, visits: Any = None, **options: Any) -> Any:
        """With markers, each subject is predicted from their `visits` up to `start`, under 20
        `draws` by default."""
        if not self._has_markers(visits):
            return super().score(data, times, **options)
        return self._score_markers(data, times, visits, **options)

    def standardise(self, *arguments: Any, **options: Any) -> Any:
        self._refuse_markers("standardise()")
        return super().standardise(*arguments, **options)

    for _method in (predict, simulate, score, standardise):
        _own_text = f"\n\n{_method.__doc__}" if _method.__doc__ else ""
        _method.__doc__ = f"{getattr(Predicting, _method.__name__).__doc__}{_own_text}"
    del _method, _own_text

    def _observed(self, data: Histories | None) -> Histories:
        self._refuse_markers("This check")
        return super()._observed(data)

    def _has_markers(self, visits: Any) -> bool:
        if visits is not None and not self._own._layout.markers:
            raise ModelError("visits= is for models with a Marker.")
        return bool(self._own._layout.markers)

    def _refuse_markers(self, what: str) -> None:
        if self._own._layout.markers:
            raise ModelError(
                f"{what} does not combine with markers. For a joint model there are predict(), "
                "score(), simulate() and plot_marker_checks()."
            )

    def _dynamic(
        self,
        newdata: Any,
        times: Any,
        visits: Any,
        *,
        state: Any = None,
        start: float = 0,
        duration: Any = None,
        path: Any = None,
        frailty: str = "marginal",
        draws: int | None = PREDICTION_DRAWS,
        extrapolate: bool = False,
        tolerance: float = 1e-4,
        progressbar: bool = True,
    ) -> Any:
        from bayes_ms.predict import arguments, dynamic, engine

        intensities, start = self._own._intensities(), arguments.one_number(start, "start")
        if not isinstance(newdata, Histories):
            data, visits = dynamic.stayed(intensities, newdata, visits, state, duration, start)
        elif state is None and duration is None:
            data = dynamic.up_to(intensities, newdata, start)
        else:
            raise ModelError("The histories give the state and its duration. Leave those out.")
        landmark = dynamic.Landmark(intensities, self._marker_scales, data, visits, start, draws)
        return landmark.predict(
            times, path, extrapolate, engine.Options(frailty, tolerance, progressbar)
        )

    def _score_markers(
        self,
        data: Histories,
        times: Any,
        visits: Any,
        *,
        start: float = 0,
        bins: int = 5,
        draws: int | None = SCORE_DRAWS,
        **options: Any,
    ) -> Any:
        from bayes_ms.assess.scores import Outcomes, score_predictions

        if visits is None:
            raise ModelError("A joint model is scored on the subjects' measurements. Pass visits=.")
        outcomes = Outcomes.at(data, start)
        present = data.subset(data.all_ids[data.rows["subject"].to_numpy()[outcomes.positions]])
        occupancy = self._dynamic(
            present, times, visits, start=start, draws=draws, **options
        ).occupancy
        mean = occupancy.mean(["chain", "draw"]).to_numpy()
        return score_predictions(outcomes, occupancy["time"].to_numpy(), mean, bins)

    def _simulate_markers(
        self,
        newdata: Any,
        visits: Any,
        *,
        n: int | None = None,
        censor: Any = None,
        state: Any = None,
        path: Any = None,
        draw: int | None = None,
        extrapolate: bool = False,
        random_seed: Any = None,
        **others: Any,
    ) -> Any:
        from bayes_ms.predict import marker_simulation, simulation

        for name in others:
            raise ModelError(
                f"With markers, everyone is followed from 0, and simulate() takes no {name}=."
            )
        rng = np.random.default_rng(random_seed)
        one: Any = simulation.one_draw(self._own._intensities(), draw, rng)
        if newdata is None and (data := self._cohort()) is not None:
            newdata = data
        constant = (
            self._own.model.design.markers.subjects
            if newdata is self._cohort() is not None
            else None
        )
        subjects = marker_simulation.subjects_of(one, newdata, state, constant)
        schedule = np.linspace(0, one.follow_up[1], VISITS) if visits is None else visits
        scales = self._marker_scales[one.draws[0]]
        return marker_simulation.simulate(
            one, scales, subjects, n, schedule, censor, path, extrapolate, rng
        )
