"""What a fit, an estimate and a prior can all do with their intensities."""

from typing import TYPE_CHECKING, Any

from bayes_ms.assess.many_fits import check_refittable, finished
from bayes_ms.data.histories import Histories
from bayes_ms.errors import ModelError
from bayes_ms.predict.predictor import Predictor

if TYPE_CHECKING:
    from bayes_ms.assess.checks import PredictiveCheck
    from bayes_ms.assess.checks_events import EventCheck
    from bayes_ms.assess.checks_sharing import SharingCheck
    from bayes_ms.assess.scores import Scores


class Predicting(Predictor):
    """Predicts, simulates and checks. A subclass gives `_intensities()` and `model`.

    Only `_cohort` reads the model's data, so all else works on a result that has none.
    """

    def _cohort(self) -> Histories | None:
        data: Histories | None = getattr(getattr(self, "model", None), "data", None)
        return data

    def _observed(self, data: Histories | None) -> Histories:
        if data is None and (data := self._cohort()) is None:
            raise ModelError("This result holds no subjects' data. Pass data=.")
        return data

    def check_occupancy(
        self,
        times: Any = None,
        *,
        by: str | None = None,
        data: Histories | None = None,
        replicates: int = 200,
        random_seed: Any = None,
        progressbar: bool = True,
    ) -> "PredictiveCheck":
        """The Aalen-Johansen estimate, against the same from simulated repeats of the study.

        Each repeat uses one draw, and the observed subjects, entries and pattern of censoring.

        Parameters
        ----------
        times
            By default about 100: half evenly spaced, and half at quantiles of the events.
        by
            A column, read when each subject is first seen; it need not be in the model. A
            continuous one is cut at its quartiles.
        data
            By default the model's own.
        """
        from bayes_ms.assess.checks import Repeats

        repeats = Repeats(self._intensities(), replicates, random_seed, progressbar)
        return repeats.occupancy(self._observed(data), times, by)

    def check_hazards(
        self,
        times: Any = None,
        *,
        by: str | None = None,
        clock: str = "time",
        data: Histories | None = None,
        replicates: int = 200,
        random_seed: Any = None,
        progressbar: bool = True,
    ) -> "PredictiveCheck":
        """As `check_occupancy`, for the Nelson-Aalen estimate of each transition along `clock`."""
        from bayes_ms.assess.checks import Repeats

        repeats = Repeats(self._intensities(), replicates, random_seed, progressbar)
        return repeats.hazards(self._observed(data), times, by, clock)

    def check_events(
        self,
        periods: Any = 4,
        *,
        by: str | None = None,
        clock: str = "time",
        data: Histories | None = None,
        draws: int | None = 200,
        progressbar: bool = True,
    ) -> "EventCheck":
        """Observed against expected events, by transition, period and group.

        Parameters
        ----------
        periods
            Cut points on `clock`, or how many periods to make at quantiles of the event times.
        by
            A column, read on each interval. A continuous one is cut at its quartiles.
        data
            By default the model's own.
        """
        from bayes_ms.assess.checks_events import check_events

        return check_events(
            self._intensities(),
            self._observed(data),
            periods=periods,
            by=by,
            clock=clock,
            draws=draws,
            progressbar=progressbar,
        )

    def check_sharing(
        self, effect: str | None = None, *, level: float = 0.95, **options: Any
    ) -> "SharingCheck":
        """Each source state's shared hazard ratio, beside its destination-specific ones.

        It fits whichever of the two models this is not, in the way that this one was fitted.

        Parameters
        ----------
        effect
            An effect's formula, or a term of it. By default every effect that transitions share;
            if none is shared, every effect.
        options
            For `Model.fit`, such as `random_seed`.
        """
        from bayes_ms.assess import checks_sharing as sharing
        from bayes_ms.assess.sharing_study import reshared

        result: Any = self
        model, both = result.model, list[Any]()
        if getattr(self, "_group", None) == "prior":
            raise ModelError("check_sharing compares estimates. Call it on fit() or mle().")
        check_refittable(result)
        model = model.freeze()
        chosen, graph = sharing.chosen_effects(model.effects, effect), model.data.graph
        for by in ("source", "transition"):
            effects = [
                reshared(own, by, graph) if i in chosen and own.by != by else own
                for i, own in enumerate(model.effects)
            ]
            same = all(model.effects[i].by == by for i in chosen)
            both.append(self if same else self._refitted(model.replace(effects=effects), options))
        shared, separate = (own.hazard_ratios(level=level) for own in both)
        table = sharing.side_by_side(model.data.graph, shared, separate)
        return sharing.SharingCheck(table, *both)

    def _refitted(self, model: Any, options: dict[str, Any]) -> Any:
        """Another model, fitted as this result was."""
        from_draws = bool(self._intensities().draw_shape)
        return finished(model.fit(**options)) if from_draws else model.mle(**options)

    def score(
        self,
        data: Histories,
        times: Any,
        *,
        start: float = 0,
        bins: int = 5,
        frailty: str = "marginal",
        draws: int | None = 400,
        extrapolate: bool = False,
        progressbar: bool = True,
    ) -> "Scores":
        """Brier score, AUC and calibration of predicted occupancy, by state and time.

        Subjects under observation at `start` are predicted from their state and covariates then.
        Outcomes are weighted by the inverse chance of being uncensored, which may differ by state.

        Parameters
        ----------
        data
            Histories on the model's graph. Scores on the fitted data are optimistic.
        bins
            How many groups, by predicted probability, to calibrate in.
        """
        from bayes_ms.assess.scores import score
        from bayes_ms.predict.engine import Options

        return score(
            self._intensities(),
            data,
            times,
            start=start,
            bins=bins,
            draws=draws,
            extrapolate=extrapolate,
            options=Options(frailty, progressbar=progressbar),
        )
