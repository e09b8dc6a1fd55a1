"""Simulation-based calibration: whether fits recover the parameters that made their data."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_ms import limits
from bayes_ms.assess.many_fits import FailedFitWarning, Folder, Recipe, Runner, seeds
from bayes_ms.assess.subject_likelihood import is_partial, log_likelihood_blocks
from bayes_ms.data.histories import Histories
from bayes_ms.design.frailties import of_subjects
from bayes_ms.design.marker_data import with_visits
from bayes_ms.display import Printable, Section
from bayes_ms.errors import ModelError, counted, listing, warn

if TYPE_CHECKING:
    import xarray as xr

    from bayes_ms.assess.uniformity import RankTest
    from bayes_ms.model import Model
    from bayes_ms.results.fit import PriorDraws

N_RANKS = 100  # of the truth among 99 draws, far enough apart to be nearly independent
LEVEL = 0.9
MOST_REPLICATIONS = 10_000
MOST_PANELS = 12
LOG_LIKELIHOOD = ("log_likelihood", "all subjects")

type Simulate = Callable[
    ["PriorDraws", int, np.random.Generator], Histories | tuple[Histories, Any]
]


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Printable):
    """What `calibrate` returns.

    Attributes
    ----------
    ranks
        By replication and (quantity, label): how many of 99 posterior draws lie below the truth.
    unconverged
        The replications whose fits did not converge. Their ranks count.
    failures
        By replication, why it has no ranks.
    """

    ranks: pd.DataFrame
    alpha: float
    unconverged: list[int]
    failures: dict[int, str]
    notes: list[str]

    @property
    def threshold(self) -> float:
        """The p-value at which one test fails: `alpha`, shared among two tests of each column."""
        return self.alpha / (2 * self.ranks.shape[1])

    @cached_property
    def table(self) -> pd.DataFrame:
        """For each parameter: the p-value of uniform ranks, and the coverage of 90% intervals."""
        from scipy import stats

        n, outside = len(self.ranks), round(N_RANKS * (1 - LEVEL) / 2)
        covered = ((self.ranks >= outside) & (self.ranks < N_RANKS - outside)).sum()
        table = pd.DataFrame(
            dict(
                mean_rank=self.ranks.mean(),
                p_uniform=[self._test.p_value(own) for own in self.ranks.to_numpy().T],
                coverage=covered / n,
                p_coverage=[stats.binomtest(k, n, LEVEL).pvalue for k in covered],
            )
        )
        return table.assign(ok=table[["p_uniform", "p_coverage"]].min(axis=1) > self.threshold)

    @property
    def ok(self) -> bool:
        """Whether every test passes, and no replication failed."""
        return bool(self.table["ok"].all()) and not self.failures

    def plot(self, kind: str = "ecdf", *, parameters: Any = None, ax: Any = None) -> np.ndarray:
        """Ranks as an "ecdf" less the uniform one, in the simultaneous band, or as a "histogram".

        `parameters` are labels of `table`; by default the 12 whose ranks are least uniform.
        """
        from scipy import stats

        from bayes_ms.plots.calibration import rank_ecdfs, rank_histograms

        if kind not in ("ecdf", "histogram"):
            raise ModelError(f"kind must be 'ecdf' or 'histogram', not {kind!r}.")
        keys = list(self.table["p_uniform"].nsmallest(MOST_PANELS).index)
        if parameters is not None:
            wanted = [parameters] if isinstance(parameters, str) else parameters
            if not (keys := [k for k in self.ranks for w in wanted if w == k or w in k]):  # type: ignore[operator]
                raise ModelError(f"No quantity or label is among {listing(wanted)}.")
        n, ranks = len(self.ranks), {key: self.ranks[key].to_numpy() for key in keys}
        if kind == "histogram":
            counts = {k: np.bincount(own * 10 // N_RANKS, minlength=10) for k, own in ranks.items()}
            return rank_histograms(
                counts, stats.binom.interval(1 - self.threshold / 10, n, 0.1), ax
            )
        shares = np.arange(1, N_RANKS) / N_RANKS
        curves = {key: self._test.counts(own) / n - shares for key, own in ranks.items()}
        band = [limit / n - shares for limit in self._test.band(self.threshold)]
        return rank_ecdfs(shares, curves, band, ax)

    @cached_property
    def _test(self) -> "RankTest":
        from bayes_ms.assess.uniformity import RankTest

        return RankTest(len(self.ranks), N_RANKS)

    def _sections(self) -> list[Section]:
        table, n = self.table, counted(len(self.ranks), "replication")
        verdict = "Passed" if self.ok else "Incomplete" if table["ok"].all() else "Failed"
        line = (
            f"{verdict}: {table['ok'].sum()} of {len(table)} quantities have uniform ranks and "
            f"cover, at a level of {self.alpha:g} for all together. 90% intervals covered "
            f"{table['coverage'].mean():.1%}."
        )
        worst = table.loc[table[["p_uniform", "p_coverage"]].min(axis=1).nsmallest(5).index]
        return [(f"Calibration: {n}", [line]), ("Least calibrated", [worst]), ("Notes", self.notes)]


def calibrate(
    model: "Model",
    replications: int = 200,
    *,
    simulate: Simulate | None = None,
    alpha: float = 0.05,
    executor: Executor | None = None,
    folder: Folder = None,
    random_seed: Any = 0,
    progressbar: bool = True,
    **options: Any,
) -> Calibration:
    """Draw parameters from the prior, simulate data, refit, and rank the truth among the draws.

    If simulation, likelihood and sampler agree, every rank is uniform. The model is frozen first.

    Parameters
    ----------
    simulate
        Takes the prior's draws, the position of one, and a random generator, and returns
        `Histories`, or for a joint model `(data, visits)`. By default the model's own study is
        repeated, as by `simulate(draw=...)`.
    alpha
        The chance that a correct model fails. To check several models together, divide it by their
        number.
    executor, folder, random_seed, options
        As for `sensitivity`.
    """
    import xarray as xr

    if not hasattr(model, "freeze"):
        raise ModelError(f"calibrate takes a Model, not {type(model).__name__}. Pass fit.model.")
    if not isinstance(replications, Integral) or replications < 2 or not 0 < alpha < 1:
        raise ModelError("replications must be a whole number from 2, and alpha lie in (0, 1).")
    limits.check_size("replications", replications, MOST_REPLICATIONS, "Use fewer.")
    runner, recipe = Runner(executor, folder, progressbar), Recipe.of(model, 0, options)
    frozen = model.freeze()
    _check_generative(model)
    if (options.get("draws") or N_RANKS) * options.get("chains", 4) < N_RANKS:
        raise ModelError(f"Each fit needs at least {N_RANKS} draws in all.")
    first, *others = seeds(random_seed, 1 + 2 * replications)
    prior = frozen.prior(replications, random_seed=first)
    names = [own.name for own in model.design.layout.parameters.structure.quantities]
    truths, tasks = prior.idata["prior"].to_dataset()[names], dict[int, Any]()
    for i in range(replications):
        rng = np.random.default_rng(others[2 * i])
        try:
            data = simulate(prior, i, rng) if simulate else prior.simulate(draw=i, random_seed=rng)
        except ValueError as error:
            runner.failures[i] = f"its data could not be simulated. {error}"
            continue
        own = replace(recipe, options=options | dict(random_seed=others[2 * i + 1]))
        if isinstance(data, tuple):
            data, own = data[0], replace(own, effects=tuple(with_visits(own.effects, data[1])))
        own = replace(own, data=data)
        tasks[i] = _ranks, own, {name: truths[name].to_numpy()[0, i] for name in names}
    trees = runner.run(tasks)
    notes = runner.failure_notes()
    if len(trees) < 2:
        raise ModelError(f"Too few replications finished. {' '.join(notes[:3])}")
    if notes:
        warn(f"{counted(len(runner.failures), 'replication')} failed. {notes[0]}", FailedFitWarning)
    labels = model.design.layout.parameters.labels
    keys = [(name, text) for name in names for text in labels[name]] + [LOG_LIKELIHOOD]
    columns = pd.MultiIndex.from_tuples(keys, names=["quantity", "label"])
    ranks = pd.DataFrame(
        xr.concat([tree["rank"] for tree in trees.values()], "replication").to_numpy(),
        pd.Index(list(trees), name="replication"),
        columns,
    )
    # A weight that is zero by construction has no rank.
    moves = np.r_[np.ptp(prior._flat(*names), axis=0) > 0, True]
    if poor := [i for i, tree in trees.items() if not tree.attrs["converged"]]:
        notes.append(f"{counted(len(poor), 'fit')} did not converge. Their ranks count.")
    return Calibration(ranks.loc[:, moves], alpha, poor, runner.failures, notes)


def _check_generative(model: "Model") -> None:
    layout = model.design.layout
    if is_partial(layout):
        raise ModelError(
            "A Cox baseline has no prior to simulate from. Calibrate with Piecewise or Spline."
        )
    if shared := [b.spec for b in layout.frailties.blocks if not of_subjects(b.spec, model.data)]:
        raise ModelError(
            f"Calibrating a frailty by {shared[0].cluster!r} is not built: simulation gives each "
            "subject a frailty of its own."
        )


def _ranks(recipe: Recipe, truth: dict[str, np.ndarray]) -> "xr.DataTree":
    import xarray as xr

    fit = recipe.fit()
    chosen = np.linspace(0, len(fit._flat()) - 1, N_RANKS - 1).astype(int)
    values = {name: np.vstack([own, fit._flat(name)[chosen]]) for name, own in truth.items()}
    # The log-likelihood's rank shows what no parameter's can: a fit that ignores its data.
    posterior = xr.Dataset({n: (("chain", "draw", f"{n}_"), v[None]) for n, v in values.items()})
    together = type(fit)(fit.model, xr.DataTree.from_dict(dict(posterior=posterior)), [])
    total = sum(block.whole.sum(axis=1) for block in log_likelihood_blocks(together))
    table = np.column_stack([*values.values(), total])
    ranks = ("quantity", (table[1:] < table[0]).sum(axis=0))
    return xr.DataTree(xr.Dataset(dict(rank=ranks), attrs=dict(converged=int(fit.convergence.ok))))
