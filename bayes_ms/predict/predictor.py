"""The methods of everything that has intensities: a process, a prior, an estimate or a fit."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_ms.data.histories import Histories
from bayes_ms.design.intensities import Intensities
from bayes_ms.errors import ModelError
from bayes_ms.predict.profiles import Subjects

if TYPE_CHECKING:
    from bayes_ms.predict.prediction import Prediction


class Predictor:
    """Predicts and simulates from `_intensities()`. The solvers are imported on first use."""

    def _intensities(self) -> Intensities:
        raise NotImplementedError

    def _cohort(self) -> Histories | None:
        """The subjects to use when the caller gives none."""
        return None

    def predict(
        self,
        newdata: Any = None,
        times: Any = None,
        *,
        state: Any = None,
        start: float = 0,
        duration: Any = None,
        path: Any = None,
        frailty: str = "marginal",
        draws: int | None = None,
        extrapolate: bool = False,
        tolerance: float = 1e-4,
        progressbar: bool = True,
    ) -> "Prediction":
        """Probabilities of states, times in them and risks of transitions, for each profile.

        Parameters
        ----------
        newdata
            One row for each profile, with the covariates and the columns that define any declared
            clock: a data frame, a dict, or `Histories`, whose subjects are taken as first seen.
        times, start
            Readings of the "time" clock. By default 101 times, ever further apart, up to the end
            of follow-up.
        state
            The state at `start`, or one for each row. By default the graph's first.
        duration
            The time already spent in `state`, or one for each row. Required if the state's exits
            depend on it and `start` is not 0.
        path
            The future of time-varying covariates: a table with the column "time" and their values,
            which hold from just after that time. It applies to every profile.
        frailty
            "marginal" averages over a new subject's frailty; "typical" sets it to 1.
        draws
            Use about this many of the draws, evenly spaced. By default all.
        extrapolate
            Allow times beyond the data. The result marks them.
        tolerance
            The largest estimated error in a probability, where there is no exact solution.
        """
        from bayes_ms.predict import engine, requests

        intensities = self._intensities()
        rows = requests.each_profile(Subjects.of(intensities, newdata, state, duration))
        options = engine.Options(frailty, tolerance, progressbar)
        return requests.Request(
            intensities, *rows, "Prediction", times, start, path, draws, extrapolate, options
        ).run()

    def standardise(
        self,
        newdata: Any = None,
        times: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        weights: Any = None,
        state: Any = None,
        start: float = 0,
        duration: Any = None,
        path: Any = None,
        frailty: str = "marginal",
        draws: int | None = None,
        extrapolate: bool = False,
        tolerance: float = 1e-4,
        progressbar: bool = True,
    ) -> "Prediction":
        """Predictions averaged over a cohort, with covariates set to chosen values.

        Compare the scenarios with the result's `difference` and `ratio`. Arguments that are not
        described here are those of `predict`.

        Parameters
        ----------
        newdata
            The cohort. By default the model's own subjects, as each was when first seen.
        at
            The values to set, as in `{"trt": [0, 1]}`. Each combination is a scenario.
        weights
            One for each subject. By default they are equal.
        """
        from bayes_ms.predict import engine, requests

        intensities = self._intensities()
        cohort = self._cohort() if newdata is None else newdata
        if cohort is None:
            raise ModelError("This result holds no subjects to average over. Pass newdata.")
        subjects = Subjects.of(intensities, cohort, state, duration)
        title = f"Standardised over {len(subjects.frame):,} subjects"
        rows = requests.each_scenario(intensities, subjects, at, weights)
        options = engine.Options(frailty, tolerance, progressbar)
        return requests.Request(
            intensities, *rows, title, times, start, path, draws, extrapolate, options
        ).run()

    def simulate(
        self,
        newdata: Any = None,
        *,
        n: int | None = None,
        censor: Any = None,
        entry: Any = None,
        state: Any = None,
        start: Any = 0,
        duration: Any = None,
        path: Any = None,
        draw: int | None = None,
        extrapolate: bool = False,
        random_seed: Any = None,
    ) -> Histories:
        """Simulate one study. All its subjects share one draw of the parameters.

        Given neither `newdata` nor any other setting of the study, a model repeats its own: the
        same subjects, entries and covariates, censored as they were.

        Parameters
        ----------
        newdata
            One row for each subject, as for `predict`. Its columns become the covariates.
        n
            The number of subjects. The rows of `newdata` are repeated in turn to make it up.
        censor
            When follow-up ends: a time, one for each subject, a column of `newdata`, or a function
            of a random generator and `n`. By default the end of the model's follow-up.
        entry
            When follow-up begins, in the same forms. Those absorbed earlier are never seen.
        state, start, duration, path
            As for `predict`, but `start` takes the forms of `censor`.
        draw
            The position of the draw, among all chains. By default it is chosen at random.
        random_seed
            A seed or a NumPy generator.
        """
        from bayes_ms.predict import simulation

        rng = np.random.default_rng(random_seed)
        intensities = simulation.one_draw(self._intensities(), draw, rng)
        settings = (newdata, n, censor, entry, state, duration, path)
        as_observed = all(given is None for given in settings) and np.array_equal(start, 0)
        if as_observed and (data := self._cohort()) is not None:
            return simulation.Replicator(intensities, data).histories(intensities, rng)
        subjects = Subjects.of(intensities, newdata, state, duration)
        return simulation.simulate(
            intensities, subjects, n, start, entry, censor, path, extrapolate, rng
        )
