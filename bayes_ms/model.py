"""The model: histories, effects and baselines."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from bayes_ms import limits
from bayes_ms.data.histories import Histories
from bayes_ms.design.factors import Baselines
from bayes_ms.design.frailties import check_entered_together
from bayes_ms.design.identification import check_clocks, inseparable_terms
from bayes_ms.design.marker_data import with_visits
from bayes_ms.design.model_design import Design
from bayes_ms.display import Printable, Section
from bayes_ms.errors import ConvergenceWarning, ModelError, SparseDataWarning, listing, warn
from bayes_ms.progress import Progress
from bayes_ms.results.description import describe
from bayes_ms.results.fit import Fit, PriorDraws
from bayes_ms.results.mle import MLE
from bayes_ms.spec.effects import Effect, Frailty
from bayes_ms.spec.markers import Feature
from bayes_ms.spec.time_functions import Piecewise

if TYPE_CHECKING:
    import xarray as xr

    from bayes_ms.backend.problem import Problem

PREPARING = "Preparing; each new kind of model compiles once"

type AnyEffect = str | Feature | Effect | Frailty
type Seed = int | np.random.Generator | None


class Model(Printable):
    """Transition intensities: baseline * exp(sum of coefficient * covariate).

    Parameters
    ----------
    data
        The histories.
    effects
        `Effect`s and `Frailty`s. A formula alone is an `Effect` with `by="transition"`.
    baseline
        A time function, several combined by `*`, `+` or `Surface`, or `Cox`; or a dict of those
        by transition. By default, and for transitions left out of a dict, `Piecewise("time")`.
    """

    def __init__(
        self,
        data: Histories,
        effects: AnyEffect | Sequence[AnyEffect] = (),
        baseline: Baselines | None = None,
    ) -> None:
        if not isinstance(data, Histories):
            raise TypeError(
                f"data must be Histories, not {type(data).__name__}. Make them with a reader, "
                "such as bms.Histories.from_wide."
            )
        self.data, self.effects = data, _as_effects(effects)
        self.baseline = Piecewise() if baseline is None else baseline
        self.design = Design(data, self.effects, self.baseline)
        check_entered_together(self.effects, data)
        self._weak_clocks = check_clocks(self.design)

    def replace(
        self,
        *,
        data: Histories | None = None,
        effects: AnyEffect | Sequence[AnyEffect] | None = None,
        baseline: Baselines | None = None,
        visits: Any = None,
    ) -> Self:
        """The model with other data, effects or baselines. Only a frozen one keeps its defaults.

        `visits` are other measurements of its markers: one table, or a dict by marker.
        """
        if visits is not None:
            effects = with_visits(self.effects if effects is None else _as_effects(effects), visits)
        if data is not None and (data.graph, data.unit) != (self.data.graph, self.data.unit):
            raise ModelError(
                f"The new data must have the same graph, and the same unit of time "
                f"({self.data.unit}, not {data.unit})."
            )
        return type(self)(
            self.data if data is None else data,
            self.effects if effects is None else effects,
            self.baseline if baseline is None else baseline,
        )

    def freeze(self) -> Self:
        """The same model, with the cuts, knots, references and priors that it chose now stated.

        `model.freeze().replace(data=other)` is then exactly this model on other data.
        """
        layout = self.design.layout
        return type(self)(self.data, layout.stated_effects, dict(layout.stated_baseline))  # type: ignore[arg-type]

    def fit(
        self,
        draws: int | None = None,
        *,
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        target_accept: float | None = None,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> Fit:
        """Draw from the posterior with NUTS, and check the draws. Arguments are as in `pm.sample`.

        Those of `draws`, `tune` and `target_accept` that are left out start at 1000, 400 and 0.8
        (600 and 200 for large data), and are raised if the check fails. If it still fails, a
        `ConvergenceWarning` says why.
        Ctrl-C keeps the draws made so far, as one chain that `convergence` marks as interrupted.
        """
        options = dict(draws=draws, tune=tune, target_accept=target_accept)
        given = {name: value for name, value in options.items() if value is not None}
        # On small matrices, BLAS threads gain nothing, and then spin on the cores that chains need.
        threads = threadpool_limits(1 if self.design.layout.n_theta < 1000 else None, "blas")
        with threads, Progress(PREPARING, None, progressbar, quiet=0) as bar:
            from bayes_ms.backend.support import resting_on_prior
            from bayes_ms.results import fitting

            settings = fitting.settings_from(given, chains, cores, _seed(random_seed))
            problem = self._without_markers()._problem
            loose = resting_on_prior(problem.linear, problem.peak.mode)
            notes = self._warn(
                f"The data do not determine {loose}. That rests on the prior." * bool(loose)
            )
            fit = None if self._is_extended else fitting.sample(self, settings, given, notes, bar)
        if fit is not None:
            return _checked(fit)
        from bayes_ms.backend.pymc_runs import sample_extended

        idata = sample_extended(self.pymc_model, settings, progressbar)
        return self._fit_from(idata, settings.seed, notes)

    def mle(self) -> MLE:
        """Maximise the same likelihood, with no priors and no smoothing."""
        from bayes_ms.backend.support import maximum_likelihood, undetermined

        linear, maximum = maximum_likelihood(self.design)
        loose = undetermined(linear, maximum)
        notes = self._warn(f"There is no finite, unique estimate of {loose}." * bool(loose))
        return MLE(self, linear, maximum, notes)

    def prior(self, draws: int = 1000, *, random_seed: Seed = None) -> PriorDraws:
        """Draw from the prior, to see what it says of ratios, intensities and probabilities."""
        from bayes_ms.backend.pymc_runs import draw_prior
        from bayes_ms.results.trees import draws_tree

        seed, width = _seed(random_seed), sum(self._problem.sizes.values()) + self.design.n_theta
        limits.check_memory("The draws", 2 * width * draws, "Ask for fewer.")
        variables = draw_prior(self.pymc_model, list(self._problem.sizes), draws, seed)
        return PriorDraws(self, draws_tree(self.design, "prior", variables, seed))

    @cached_property
    def pymc_model(self) -> Any:
        """The `pm.Model`. Terms added to it take part in `fit()`, which then runs `pm.sample`."""
        from bayes_ms.backend.pymc_model import build_pymc_model

        model = build_pymc_model(self._problem)
        self._own_variables = set(model.named_vars)
        return model

    def fit_from(self, idata: "xr.DataTree", *, random_seed: Seed = 0) -> Fit:
        """A `Fit` from the draws of `pm.sample(model=model.pymc_model)`.

        The seed is for what is drawn afterwards, as a Cox baseline is.
        """
        return self._fit_from(idata, _seed(random_seed), [])

    def _fit_from(self, idata: "xr.DataTree", seed: int, notes: list[str]) -> Fit:
        from bayes_ms.results.trees import draws_tree

        sizes = self._problem.sizes
        posterior = idata["posterior"].to_dataset() if "posterior" in idata else {}
        if absent := [
            n
            for n, size in sizes.items()
            if n not in posterior or posterior[n].shape[2:] != (size,)
        ]:
            raise ModelError(
                f"These are not draws of this model: their posterior lacks {listing(absent)}."
            )
        ours = draws_tree(
            self.design, "posterior", {n: posterior[n].to_numpy() for n in sizes}, seed
        )
        tree, own = idata.copy(), ours["posterior"].to_dataset()
        own = own.assign_coords(chain=posterior["chain"], draw=posterior["draw"])
        tree["posterior"] = tree["posterior"].to_dataset().assign(own).assign_attrs(own.attrs)
        return _checked(Fit(self, tree, notes))

    @cached_property
    def _problem(self) -> "Problem":
        from bayes_ms.backend.problem import Problem

        return Problem(self.design)

    def _without_markers(self) -> Self:
        kept = [e for e in self.effects if not isinstance(getattr(e, "formula", None), Feature)]
        return self if len(kept) == len(self.effects) else self.replace(effects=kept)

    @property
    def _is_extended(self) -> bool:
        return "pymc_model" in vars(self) and set(self.pymc_model.named_vars) != self._own_variables

    @cached_property
    def _doubts(self) -> list[str]:
        return self._weak_clocks + inseparable_terms(self.design)

    def _warn(self, further: str) -> list[str]:
        notes = [note for note in (*self._doubts, further) if note]
        for note in notes:
            warn(note, SparseDataWarning)
        return notes

    def _sections(self) -> list[Section]:
        layout, measured = self.design.layout, self.design.markers.measurements
        return [*describe(layout, self.data, measured=measured), ("Notes", self._doubts)]


def _as_effects(effects: Any) -> tuple[Effect | Frailty, ...]:
    listed = effects if isinstance(effects, list | tuple) else [effects]
    return tuple(e if isinstance(e, Effect | Frailty) else Effect(e) for e in listed)


def _seed(random_seed: Seed) -> int:
    return int(np.random.default_rng(random_seed).integers(2**62))


def _checked(fit: Fit) -> Fit:
    if not fit.convergence.ok:
        warn(str(fit.convergence), ConvergenceWarning)
    return fit
