"""LOO, WAIC and K-fold estimates of how well a model predicts a new subject's history."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDData
from scipy import special

from bayes_ms.assess.many_fits import Recipe, Runner, check_refittable, seeds
from bayes_ms.assess.subject_likelihood import (
    Block,
    check_has_density,
    check_scope,
    log_likelihood_blocks,
    positions_of,
)
from bayes_ms.data.checks import opens_subject
from bayes_ms.data.histories import Histories
from bayes_ms.display import Printable, Section
from bayes_ms.errors import ModelError, counted, listing

if TYPE_CHECKING:
    from bayes_ms.model import Model
    from bayes_ms.results.fit import Fit

TITLES = {"loo": "PSIS-LOO", "waic": "WAIC", "loo_kfold": "K-fold cross-validation"}
MOST_WAIC_VARIANCE = 0.4
LEAST_DRAWS = 100

# Columns for each subject, and each subject's score on each transition.
type Scores = tuple[pd.DataFrame, pd.DataFrame]
type Scorer = Callable[[Block], tuple[dict[str, np.ndarray], np.ndarray]]


@dataclass(kw_only=True, repr=False, eq=False)
class Elpd(Printable, ELPDData):
    """The expected log predictive density of subjects, as the `ELPDData` that ArviZ takes.

    Attributes
    ----------
    elpd, se, p
        The estimate, its standard error and the effective number of parameters.
    subjects
        Each subject's share of those, by id; with the Pareto k, or the fold.
    transitions
        Each subject's score on each transition taken alone.
    of
        "all", or "events" where a joint model is scored on its events given its markers.
    flagged
        The ids of the subjects for whom the approximation is unreliable.
    """

    method: str
    of: str
    model: "Model"
    subjects: pd.DataFrame
    transitions: pd.DataFrame
    flagged: list[Any]
    notes: list[str] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return self.method

    @property
    def title(self) -> str:
        scope = {"all": " of markers and events", "events": " of events given markers"}[self.of]
        return TITLES[self.method] + scope * bool(self.model.design.layout.markers)

    def __deepcopy__(self, memo: object) -> "Elpd":
        """ArviZ copies what it compares, which here would be a model and all its data."""
        return Elpd(**vars(self))

    def _sections(self) -> list[Section]:
        size = f"{counted(self.n_data_points, 'subject')}, {self.n_samples:,} draws"
        line = f"elpd {self.elpd:.1f} (SE {self.se:.1f}), with {self.p:.1f} effective parameters."
        return [(f"{self.title}: {size}", [line]), ("Notes", self.notes)]

    __str__ = Printable.__repr__


def loo(fit: "Fit", of: str) -> Elpd:
    n_draws = _count_draws(fit)
    efficiency = min(1.0, float(fit.convergence.table["ess_bulk"].mean()) / n_draws)

    def score(block: Block) -> tuple[dict[str, np.ndarray], np.ndarray]:
        values = np.ascontiguousarray(block.whole.T)
        weights, k = np.full(values.shape, -np.log(n_draws)), np.zeros(len(values))
        if (moves := np.ptp(values, axis=1) > 0).any():
            with np.errstate(all="ignore"):
                weights[moves], k[moves] = array_stats.psislw(values[moves], r_eff=efficiency)
        elpd = _log_mean(block.whole, weights.T)
        columns = dict(elpd=elpd, p=_log_mean(block.whole) - elpd, pareto_k=k)
        return columns, _log_mean(block.parts, weights.T[..., None])

    return _result(
        fit, "loo", _scored(log_likelihood_blocks(fit, parts=True, of=of), score), [], of
    )


def waic(fit: "Fit", of: str) -> Elpd:
    def score(block: Block) -> tuple[dict[str, np.ndarray], np.ndarray]:
        assert block.parts is not None
        p = block.whole.var(axis=0, ddof=1)
        by_transition = _log_mean(block.parts) - block.parts.var(axis=0, ddof=1)
        return dict(elpd=_log_mean(block.whole) - p, p=p), by_transition

    return _result(
        fit, "waic", _scored(log_likelihood_blocks(fit, parts=True, of=of), score), [], of
    )


def refitted(
    fit: "Fit", result: Elpd, ids: list[Any], runner: Runner, seed: Any, options: Mapping[str, Any]
) -> Elpd:
    """LOO with the exact value, from a fit without the subject, for each of `ids`."""
    known = result.subjects.index
    positions_of(fit.model.data, ids)
    subjects, transitions = result.subjects.assign(refitted=False), result.transitions.copy()
    groups = {own: known[known.isin([own])] for own in ids}
    (exact, parts), notes = _held_out(fit, groups, result.of, runner, seed, options)
    if len(at := exact.index):
        subjects.loc[at, "p"] += subjects.loc[at, "elpd"] - exact["elpd"]
        subjects.loc[at, "elpd"], subjects.loc[at, "refitted"] = exact["elpd"], True
        transitions.loc[at] = parts
        notes.append(f"Refitted exactly without each of {listing(at)}.")
    return _result(fit, "loo", (subjects, transitions), notes + runner.failure_notes(), result.of)


def kfold(
    fit: "Fit",
    k: int,
    by: str | None,
    of: str,
    runner: Runner,
    seed: Any,
    options: Mapping[str, Any],
) -> Elpd:
    check_has_density(fit._layout)
    check_scope(of)
    data = fit._subjects("K-fold cross-validation")
    fold = _folds(data, k, by, seed)
    groups = {f"fold {i}": data.ids[fold == i] for i in range(k)}
    (subjects, transitions), notes = _held_out(fit, groups, of, runner, seed, options)
    if runner.failures:
        raise ModelError(
            " ".join(runner.failure_notes()) + " The estimate needs every fold. With folder=, a "
            "second call repeats only those that failed."
        )
    subjects, transitions = subjects.reindex(data.ids), transitions.reindex(data.ids)
    within = np.concatenate([_log_mean(block.whole) for block in log_likelihood_blocks(fit, of=of)])
    subjects = subjects.assign(p=within - subjects["elpd"], fold=fold)
    notes.insert(0, f"{k} folds of {f'whole clusters of {by!r}' if by else 'subjects'}.")
    return _result(fit, "loo_kfold", (subjects, transitions), notes, of)


def _folds(data: Histories, k: int, by: str | None, seed: Any) -> np.ndarray:
    unit = np.arange(data.n_subjects)
    if by is not None:
        first = np.flatnonzero(opens_subject(data.rows))
        unit = pd.factorize(data.values([by], first, [by])[by], sort=True)[0]
    n = int(unit.max()) + 1
    if not isinstance(k, int | np.integer) or not 2 <= k <= n:
        units = f"values of {by!r}" if by else "subjects"
        raise ModelError(f"k must be a whole number from 2 to {n}, the number of {units}, not {k}.")
    return np.asarray(np.random.default_rng(seed).permutation(n)[unit] % k)


def _held_out(
    fit: "Fit",
    groups: dict[Any, pd.Index],
    of: str,
    runner: Runner,
    seed: Any,
    options: Mapping[str, Any],
) -> tuple[Scores, list[str]]:
    check_refittable(fit)
    recipe = Recipe.of(fit.model, seeds(seed, 1)[0], options)
    trees = runner.run({name: (_score_without, recipe, ids, of) for name, ids in groups.items()})
    if not trees:
        return (pd.DataFrame(), pd.DataFrame()), []
    index = pd.Index([own for name in trees for own in groups[name]])
    elpd, parts = (np.concatenate([t[n] for t in trees.values()]) for n in ("elpd", "parts"))
    names = next(iter(trees.values()))["part"].to_numpy().tolist()
    poor = [name for name, tree in trees.items() if not tree.attrs["converged"]]
    notes = [f"The refit did not converge for {listing(poor)}."] * bool(poor)
    return (pd.DataFrame(dict(elpd=elpd), index), pd.DataFrame(parts, index, names)), notes


def _score_without(recipe: Recipe, ids: pd.Index, of: str) -> xr.DataTree:
    data = recipe.data
    fit = recipe.fit(data.subset(data.ids.difference(ids)))

    def score(block: Block) -> tuple[dict[str, np.ndarray], np.ndarray]:
        # Measurements that are conditioned on tell of the parameters too.
        given = np.zeros(block.whole.shape) if block.given is None else block.given
        weights = special.log_softmax(given, axis=0)
        elpd = _log_mean(block.whole, weights)
        return dict(elpd=elpd), _log_mean(block.parts, weights[..., None])

    subjects, parts = _scored(log_likelihood_blocks(fit, data, ids, parts=True, of=of), score)
    arrays = dict(
        elpd=("subject", subjects["elpd"].to_numpy()), parts=(("subject", "part"), parts.to_numpy())
    )
    attributes = dict(converged=int(fit.convergence.ok))
    return xr.DataTree(xr.Dataset(arrays, dict(part=list(parts.columns)), attributes))


def _count_draws(fit: "Fit") -> int:
    if (n := len(fit._flat())) < LEAST_DRAWS:
        raise ModelError(f"{n} draws are too few for this estimate. It needs {LEAST_DRAWS}.")
    return n


def _log_mean(values: Any, log_weights: np.ndarray | None = None) -> np.ndarray:
    """The log of the weighted mean of exp(values), over the first axis."""
    values = values + (-np.log(len(values)) if log_weights is None else log_weights)
    top = values.max(axis=0)
    values -= top
    return np.asarray(top + np.log(np.exp(values, out=values).sum(axis=0)))


def _scored(blocks: Iterable[Block], score: Scorer) -> Scores:
    subjects, transitions = [], []
    for block in blocks:
        columns, parts = score(block)
        subjects.append(pd.DataFrame(columns, block.ids))
        transitions.append(pd.DataFrame(parts, block.ids, list(block.names)))
    return pd.concat(subjects), pd.concat(transitions)


def _result(fit: "Fit", method: str, scores: Scores, notes: list[str], of: str) -> Elpd:
    (subjects, transitions), n_draws = scores, len(fit._flat())
    elpd, ids = subjects["elpd"].to_numpy(), subjects.index

    def labelled(values: Any) -> xr.DataArray:
        return xr.DataArray(np.asarray(values), dict(subject=ids.to_numpy()), "subject")

    good_k: Any = None
    pareto_k: Any = None
    flagged, cause = ids[:0], ("", "")
    if method == "loo":
        good_k = min(1 - 1 / np.log10(n_draws), 0.7)
        k = subjects["pareto_k"].where(~subjects.get("refitted", pd.Series(False, ids)), 0)
        pareto_k, flagged = labelled(k), ids[~(k <= good_k)]
        cause = f"Pareto k is above {good_k:.2f}", "loo(refit=True) refits without each of them"
    elif method == "waic":
        flagged = ids[subjects["p"] > MOST_WAIC_VARIANCE]
        cause = f"The log-likelihood's variance is above {MOST_WAIC_VARIANCE}", "loo() is sturdier"
    if len(flagged):
        who = f"{counted(len(flagged), 'subject')} ({listing(flagged, most=10)})"
        notes = [f"{cause[0]} for {who}, so the estimate is unreliable; {cause[1]}.", *notes]
    if not fit.convergence.ok:
        notes = [*notes, "The fit did not converge."]
    return Elpd(
        elpd=float(elpd.sum()),
        se=float(np.sqrt(len(elpd) * elpd.var(ddof=min(1, len(elpd) - 1)))),
        p=float(subjects["p"].sum()),
        n_samples=n_draws,
        n_data_points=len(elpd),
        scale="log",
        warning=bool(len(flagged)),
        good_k=good_k,
        elpd_i=labelled(elpd),
        pareto_k=pareto_k,
        method=method,
        of=of,
        model=fit.model,
        subjects=subjects,
        transitions=transitions,
        flagged=flagged.tolist(),
        notes=notes,
    )
