"""What a fit can do beyond its tables: score itself, study its priors, and be saved."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from bayes_ms.assess.many_fits import Folder, Runner
from bayes_ms.errors import ConvergenceWarning, ModelError, warn
from bayes_ms.results.values import Draws

if TYPE_CHECKING:
    import xarray as xr

    from bayes_ms.assess.criteria import Elpd
    from bayes_ms.results.fit import Fit

PRIOR_DRAWS = 4000

type Names = str | Sequence[str] | None


class Assessing:
    """Methods of `Fit`. ArviZ is imported on first use."""

    @property
    def _fit(self) -> "Fit":
        return cast("Fit", self)

    def log_likelihood(
        self, subjects: Sequence[Any] | None = None, *, of: str = "all"
    ) -> "xr.DataArray":
        """By (chain, draw, subject), for these ids or for all. `of` is as for `loo`."""
        from bayes_ms.assess.subject_likelihood import labelled_log_likelihood

        return labelled_log_likelihood(self._fit, subjects, of)

    def loo(
        self,
        *,
        of: str = "all",
        refit: bool | Sequence[Any] = False,
        executor: Executor | None = None,
        folder: Folder = None,
        random_seed: Any = 0,
        progressbar: bool = True,
        **options: Any,
    ) -> "Elpd":
        """Leave-one-subject-out cross-validation, by Pareto-smoothed importance sampling.

        Subjects' frailties and random effects are integrated out. A warning names subjects with a
        high Pareto k.

        Parameters
        ----------
        of
            For a joint model: "all" scores markers and events together, and "events" the events
            given the markers.
        refit
            True to refit exactly without each of those subjects, or the ids to do so for.
        executor, folder, random_seed, options
            For the refits, as for `bms.sensitivity`.
        """
        from bayes_ms.assess import criteria

        if refit is False and options:
            raise ModelError(f"loo() takes {next(iter(options))}= only for refits, with refit=.")
        if of not in self._loo:
            self._loo[of] = criteria.loo(self._fit, of)
        result = self._loo[of]
        if isinstance(refit, bool):
            refit = result.flagged if refit else []
        if ids := [refit] if np.isscalar(refit) else list(refit):
            runner = Runner(executor, folder, progressbar)
            result = criteria.refitted(self._fit, result, ids, runner, random_seed, options)
        return _warned(result)

    def waic(self, *, of: str = "all") -> "Elpd":
        """The widely applicable information criterion, by subject, on the scale of `loo`."""
        from bayes_ms.assess import criteria

        return _warned(criteria.waic(self._fit, of))

    def kfold(
        self,
        k: int = 10,
        *,
        by: str | None = None,
        of: str = "all",
        executor: Executor | None = None,
        folder: Folder = None,
        random_seed: Any = 0,
        progressbar: bool = True,
        **options: Any,
    ) -> "Elpd":
        """Cross-validation in `k` folds of subjects, refitting the frozen model without each.

        Parameters
        ----------
        by
            A column, such as a centre, whose subjects are left out together.
        of
            As for `loo`.
        random_seed
            The same seed gives the same folds for every model of these subjects.
        executor, folder, options
            As for `bms.sensitivity`.
        """
        from bayes_ms.assess import criteria

        runner = Runner(executor, folder, progressbar)
        return criteria.kfold(self._fit, k, by, of, runner, random_seed, options)

    def to_arviz(self) -> "xr.DataTree":
        """`idata` with the groups `log_likelihood` and `log_prior`, for `az.loo` and `az.psense`.

        The first is by subject, and is left out under a Cox baseline.
        """
        from bayes_ms.assess.power_scaling import with_log_densities

        return with_log_densities(self._fit)

    def log_ratio_draws(self, **options: Any) -> "xr.DataArray":
        """The draws of the logs of `hazard_ratios`, whose arguments it takes, by keyword."""
        rows = list(self._fit._ratio_rows(**options))
        index = pd.concat([pd.DataFrame(keys, range(len(times))) for _, times, keys in rows])
        values = [self._fit._log_ratio(ratio, times).values for ratio, times, _ in rows]
        return self._as_draws(np.vstack(values), pd.MultiIndex.from_frame(index), "log_ratio")

    def contrast_draws(
        self,
        term: str,
        first: str,
        second: str,
        *,
        time: float | tuple[float, float] | None = None,
        delta: float = 1,
    ) -> "xr.DataArray":
        """The draws of the difference that `contrast` summarises."""
        values = self._fit._difference(term, first, second, time, delta).values
        return self._as_draws(values, None, f"{term} | {first} - {second}")

    def power_scale(self, quantity: Any = None, *, priors: Names = None) -> pd.DataFrame:
        """How far each quantity moves when the prior, or the likelihood, is raised to a power.

        The columns `prior` and `likelihood` are those of `az.psense`. From 0.05, they are notable.

        Parameters
        ----------
        quantity
            A DataArray over the fit's draws, or a dict of them: `contrast_draws(...)`, a
            prediction's `occupancy`, or anything in `idata`. By default `log_ratio_draws()`.
        priors
            The top-level priors to scale, such as "coefficient". By default all.
        """
        from bayes_ms.assess.power_scaling import power_scale

        if quantity is None:
            baselines = self._fit.idata["posterior"].get("log_baseline")
            quantity = self.log_ratio_draws() if self._fit._layout.effects else baselines
        return power_scale(self._fit, quantity, priors)

    def prior_and_posterior(self, parameters: Names = None, *, level: float = 0.95) -> pd.DataFrame:
        """Each parameter before and after the data. `contraction` is the share of variance lost.

        `parameters` are names in `idata`, such as "frailty_sd"; terms; or single labels, such as
        "age | all". By default they are the coefficients.
        """
        prior, posterior = self._before_and_after(parameters)
        before, after = (Draws(own.to_numpy()).table(level) for own in (prior, posterior))
        table = before.add_prefix("prior_").join(after)
        return table.assign(contraction=1 - (after["se"] / before["se"]) ** 2).set_axis(prior.index)

    def plot_prior_and_posterior(self, parameters: Names = None, *, ax: Any = None) -> np.ndarray:
        """The densities behind `prior_and_posterior`, with a panel for each parameter."""
        from bayes_ms.plots.comparison import prior_and_posterior

        return prior_and_posterior(*self._before_and_after(parameters), ax)

    def save(self, path: str | os.PathLike[str], *, data: bool = True) -> None:
        """Write one netCDF file, which `bms.load` and ArviZ open.

        **The file holds subject-level data**: every column of the tables that were read, ids
        included. With `data=False` it holds none. It then still gives tables and predictions, but
        no LOO, checks or refits.
        """
        from bayes_ms.storage.files import save

        save(self._fit, path, data)

    @cached_property
    def _loo(self) -> dict[str, "Elpd"]:
        return {}

    @cached_property
    def _prior(self) -> Any:
        return self._fit.model.prior(PRIOR_DRAWS, random_seed=0)

    def _before_and_after(self, parameters: Names) -> tuple[pd.DataFrame, pd.DataFrame]:
        from bayes_ms.assess.power_scaling import labelled_draws

        after = labelled_draws(self._fit, parameters)
        return labelled_draws(self._prior, parameters), after

    def _as_draws(self, values: np.ndarray, index: Any, name: str) -> "xr.DataArray":
        import xarray as xr

        coords = {dim: self._fit.idata["posterior"][dim] for dim in ("chain", "draw")}
        shaped = values.T.reshape(*map(len, coords.values()), -1)
        draws = xr.DataArray(shaped, coords, (*coords, "ratio"), name)
        if index is None:
            return draws.squeeze("ratio")
        return draws.assign_coords(xr.Coordinates.from_pandas_multiindex(index, "ratio"))


def _warned(result: "Elpd") -> "Elpd":
    if result.flagged:
        warn(result.notes[0], ConvergenceWarning)
    return result
