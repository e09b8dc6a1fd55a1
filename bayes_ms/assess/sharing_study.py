"""Refits one covariate under each way of sharing its coefficients."""

import re
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayes_ms.assess.comparison import compare
from bayes_ms.assess.likelihood_tests import information_criteria, lr_test
from bayes_ms.assess.many_fits import (
    FailedFitWarning,
    Folder,
    Runner,
    check_refittable,
    finished,
    refit_all,
    seeds,
)
from bayes_ms.assess.noted import NotedTable
from bayes_ms.assess.subject_likelihood import check_has_density
from bayes_ms.data.graph import StateGraph
from bayes_ms.design.formulas import ParsedFormula
from bayes_ms.errors import ModelError, listing, unknown, warn
from bayes_ms.spec.effects import Effect
from bayes_ms.spec.markers import Feature
from bayes_ms.spec.priors import Horseshoe
from bayes_ms.spec.sharing import make_groups, positions

if TYPE_CHECKING:
    from bayes_ms.model import Model

WAYS = dict(shared="all", source="source", transition="transition", pooled="pooled")


def compare_sharing(
    model: Any,
    covariate: str,
    ic: str = "loo",
    *,
    refit: bool = False,
    executor: Executor | None = None,
    folder: Folder = None,
    random_seed: Any = 0,
    progressbar: bool = True,
    **options: Any,
) -> Any:
    """Tabulate a covariate as absent, shared, by source, by transition and pooled.

    The rest of the model is frozen. Ways that coincide on this graph are fitted once.

    Parameters
    ----------
    model
        A `Model`, or a result of one.
    covariate
        A column, which the model need not have yet. Its terms, such as a spline, move together.
        Or a marker's name. Joint models are scored on their events given the markers.
    ic
        "loo" or "waic"; the result is as for `compare`, with the `fits`. With "aic" or "bic" the
        candidates are `mle()` results, none is pooled, and each is tested against the one before.
    refit
        As for `compare`.
    executor, folder, random_seed, options
        As for `sensitivity`.
    """
    if ic not in (known := ("loo", "waic", "aic", "bic")):
        raise ModelError(unknown("criterion", ic, known))
    check_refittable(model)
    model = getattr(model, "model", model)
    models = _candidates(model, covariate)
    if ic in ("aic", "bic"):
        return _by_likelihood(models, ic)
    check_has_density(model.design.layout)
    runner, (seed,) = Runner(executor, folder, progressbar), seeds(random_seed, 1)
    absent = models.pop("absent").fit(random_seed=seed, progressbar=progressbar, **options)
    fits = dict(absent=finished(absent)) | refit_all(absent, models, runner, seed, options)
    for note in runner.failure_notes():
        warn(note, FailedFitWarning)
    result = compare(fits, ic, of="events", refit=refit)
    result.fits, result.notes = fits, result.notes + runner.failure_notes()
    return result


def _by_likelihood(models: dict[str, "Model"], ic: str) -> NotedTable:
    estimates = {name: own.mle() for name, own in models.items() if name != "pooled"}
    table, names = information_criteria(estimates, sort_by=ic), list(estimates)
    tests, notes = {}, table.notes
    for before, name in pairwise(names):
        if estimates[name].n_parameters > estimates[before].n_parameters:
            test = lr_test(estimates[before], estimates[name])
            notes += [f"{name!r}: {note}" for note in test.notes[1:]]
            tests[name] = dict(
                against=before, statistic=test.statistic, df=test.df, p_value=test.p_value
            )
    return NotedTable(table.join(pd.DataFrame.from_dict(tests, "index")), table.title, notes)


def _candidates(model: "Model", covariate: str) -> dict[str, "Model"]:
    frozen = model.freeze()
    layout, graph = frozen.design.layout, frozen.data.graph
    features = {str(own.feature): own.effect for own in layout.effects if own.feature}
    if covariate not in (known := [*model.data.columns, *features]):
        raise ModelError(unknown("column", covariate, known))
    rest, moved = list[Any](), list[Effect]()
    for effect in layout.stated_effects:
        if not isinstance(effect, Effect):
            rest.append(effect)
            continue
        if isinstance(effect.formula, Feature):
            (moved if str(effect.formula) == covariate else rest).append(effect)
            continue
        if covariate not in effect.coding.formula.columns:
            rest.append(effect)
            continue
        parsed = ParsedFormula.of(effect.formula, model.data.columns)
        terms = {str(term): _text(term) for term in list(parsed.terms)[1:]}
        uses = {n: ParsedFormula.of(text, model.data.columns).columns for n, text in terms.items()}
        own = {name: text for name, text in terms.items() if covariate in uses[name]}
        if mixed := [name for name in own if len(uses[name]) > 1]:
            raise _by_hand(covariate, f"shares {listing(mixed)} with another column")
        if effect.varying or isinstance(effect.prior, Horseshoe):
            raise _by_hand(covariate, "is in an effect with varying= or a Horseshoe")
        moved.append(_part(effect, own, {covariate}))
        if others := {name: text for name, text in terms.items() if name not in own}:
            rest.append(_part(effect, others, {c for name in others for c in uses[name]}))
    if len(moved) > 1:
        raise _by_hand(covariate, "is in several effects")
    effect = moved[0] if moved else Effect(f"`{covariate}`")
    models, seen = dict(absent=frozen.replace(effects=rest)), []
    for name, by in WAYS.items():
        way = reshared(effect, by, graph)
        among = positions(graph, way.on)
        partition = {group.transitions for group in make_groups(graph, by, among)}
        if partition not in seen or (by == "pooled" and len(among) > 1):
            models[name] = frozen.replace(effects=[*rest, way])
        seen.append(partition)
    return models


def reshared(effect: Effect, by: str, graph: StateGraph) -> Effect:
    """A stated effect shared in another way, with the transitions and the priors that it had."""
    groups = make_groups(graph, effect.by, positions(graph, effect.on))
    among = sorted(k for group in groups for k in group.transitions)
    on = None if len(among) == len(graph.transitions) else [graph.transitions[k] for k in among]
    prior: Any = effect.prior
    if isinstance(stated := effect.prior, Mapping):
        prior = {_column(key): own for key, own in stated.items()}
        if any(prior[_column(key)] != own for key, own in stated.items()):
            raise _by_hand(str(effect.formula), "has priors that differ between its groups")
    if effect.varying:
        raise _by_hand(str(effect.formula), "is in an effect with varying=")
    return replace(
        effect, by=by, on=on, prior=prior, spread=effect.spread if by == "pooled" else None
    )


def _by_hand(covariate: str, reason: str) -> ModelError:
    return ModelError(
        f"{covariate!r} {reason}, so its sharing cannot be changed alone. Fit the candidates that "
        "you mean, and pass them to compare."
    )


def _text(term: Any) -> str:
    def factor(own: Any) -> str:
        if own.eval_method.value == "lookup":
            return str(own.expr if own.expr.isidentifier() else f"`{own.expr}`")
        plain = own.eval_method.value == "literal" or re.fullmatch(r"\w+\([^()]*\)", own.expr)
        return str(own.expr if plain else f"{{{own.expr}}}")

    return ":".join(map(factor, term.factors))


def _column(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def _part(effect: Effect, terms: Mapping[str, str], columns: set[str]) -> Effect:
    """A stated effect with only these terms, and with the priors and references that they had."""
    coding = effect.coding
    kept = {label for label, term in zip(coding.labels, coding.terms, strict=True) if term in terms}

    def narrowed(priors: Any) -> Any:
        return priors and {key: own for key, own in priors.items() if _column(key) in kept}

    return replace(
        effect,
        formula=" + ".join(terms.values()),
        prior=narrowed(effect.prior),
        spread=narrowed(effect.spread),
        reference={name: own for name, own in coding.stated.items() if name in columns} or None,
        coding=None,
    )
