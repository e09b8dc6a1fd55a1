"""Ranks fits by how well they predict new subjects."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from bayes_ms.assess.differences import differences
from bayes_ms.assess.guard import check_comparable, check_same_measurements
from bayes_ms.assess.likelihood_tests import check_candidates, information_criteria
from bayes_ms.assess.noted import NotedTable
from bayes_ms.display import Section
from bayes_ms.errors import ModelError, listing, unknown

if TYPE_CHECKING:
    from bayes_ms.assess.criteria import Elpd

JOINT = "between transitions"


class Comparison(NotedTable):
    """What `compare` returns: ArviZ's table, best first, which `az.plot_compare` also takes.

    Attributes
    ----------
    notes
        What differs between the candidates, and any doubt about their scores.
    by_transition
        Each candidate's difference from the best, by (model, transition). The last row of each is
        what the transitions taken alone leave, as a frailty's dependence between them.
    scores
        Each candidate's own result.
    fits
        The fits that `compare_sharing` made.
    """

    _metadata: ClassVar[list[str]] = [*NotedTable._metadata, "by_transition", "scores", "fits"]
    by_transition: pd.DataFrame
    scores: dict[Any, "Elpd"]
    fits: dict[Any, Any]

    def plot(self, ax: Any = None) -> np.ndarray:  # type: ignore[override]
        """The differences from the best, in all and by transition, with one standard error."""
        from bayes_ms.plots.comparison import elpd_differences

        return elpd_differences(pd.DataFrame(self), self.by_transition, ax)

    def _sections(self) -> list[Section]:
        table, notes = super()._sections()
        parts = self.by_transition["elpd_diff"]
        wide = pd.DataFrame({name: parts.loc[name] for name in self.index[1:]}).round(1)
        wide = wide[(wide.index != JOINT) | (wide.abs() >= 0.5).any(axis=1)]
        return [table, (f"Difference from {self.index[0]!r}, by transition", [wide]), notes]


def compare(
    candidates: Mapping[Any, Any],
    ic: str = "loo",
    *,
    of: str = "all",
    refit: bool = False,
    method: str = "stacking",
) -> Any:
    """Rank models of the same histories, and say what differs between them.

    Parameters
    ----------
    candidates
        By name: fits, or results of their `loo()`, `waic()` or `kfold()`.
    ic
        "loo" or "waic". With "aic" or "bic" this is `information_criteria`, of `mle()` results.
    of
        For joint models: "all" scores markers and events together, and "events" the events given
        the markers. Only the second can rank a joint fit against one with other markers, or none.
    refit
        Whether LOO refits exactly without each subject whose Pareto k is high.
    method
        How ArviZ makes the weights: "stacking", "BB-pseudo-BMA" or "pseudo-BMA".
    """
    if ic not in (known := ("loo", "waic", "aic", "bic")):
        raise ModelError(unknown("criterion", ic, known) + " For K-fold, pass kfold() results.")
    if ic in ("aic", "bic"):
        return information_criteria(candidates, sort_by=ic)
    from bayes_ms.assess.criteria import Elpd

    check_candidates(candidates, 2)
    for name, own in candidates.items():
        if not isinstance(own, Elpd) and not hasattr(own, "loo"):
            raise ModelError(
                f"{name!r} is of type {type(own).__name__}, but {ic!r} compares results of fit(). "
                "For results of mle(), pass ic='aic'."
            )
        if not isinstance(own, Elpd):
            own._subjects("A comparison")
    models = {name: own.model for name, own in candidates.items()}
    check_comparable(models)
    scopes = {
        getattr(own, "of", of) for own in candidates.values() if own.model.design.layout.markers
    }
    if len(scopes) > 1:
        raise ModelError("Score every joint fit with the same of=.")
    if "all" in scopes:
        check_same_measurements(models)
    options = dict(of=of, refit=refit) if ic == "loo" else dict(of=of)
    scores = {
        n: c if isinstance(c, Elpd) else getattr(c, ic)(**options) for n, c in candidates.items()
    }
    _check_alike(scores)
    result = Comparison(
        table := _arviz_table(scores, method),
        f"{max((own.title for own in scores.values()), key=len)}, by subject: higher is better",
        differences(models, priors=True)
        + [f"{name!r}: {note}" for name, own in scores.items() for note in own.notes],
    )
    result.scores, result.fits = scores, {}
    result.by_transition = _by_transition({name: scores[name] for name in table.index})
    return result


def _check_alike(scores: dict[Any, "Elpd"]) -> None:
    if len(methods := {own.method for own in scores.values()}) > 1:
        raise ModelError(f"Score every candidate in one way, not by {listing(sorted(methods))}.")
    first, *others = (own.subjects for own in scores.values())
    if "fold" in first and any(
        (o["fold"].reindex(first.index) != first["fold"]).any() for o in others
    ):
        raise ModelError("The folds differ. Give every kfold() the same k, by and random_seed.")


def _arviz_table(scores: dict[Any, "Elpd"], method: str) -> pd.DataFrame:
    import arviz_stats

    first = next(iter(scores.values()))
    values = pd.DataFrame({n: own.subjects["elpd"] for n, own in scores.items()})
    # Weights and differences are the same from any origin, and from this one none underflows.
    values = values.sub(values.max(axis=1), axis=0).reindex(first.subjects.index)
    aligned = {
        name: replace(own, elpd_i=first.elpd_i.copy(data=values[name].to_numpy()))
        for name, own in scores.items()
    }
    table: pd.DataFrame = arviz_stats.compare(aligned, method=method, round_to="none")
    return table.assign(se=pd.Series({name: own.se for name, own in scores.items()}))


def _by_transition(ranked: dict[Any, "Elpd"]) -> pd.DataFrame:
    best, *others = (
        own.transitions.assign(**{JOINT: own.subjects["elpd"] - own.transitions.sum(axis=1)})
        for own in ranked.values()
    )
    tables = [
        pd.DataFrame(dict(elpd_diff=gap.sum(), dse=gap.std() * np.sqrt(len(gap))))
        for gap in (own.loc[best.index, best.columns] - best for own in others)
    ]
    return pd.concat(tables, keys=list(ranked)[1:], names=["model", "transition"])
