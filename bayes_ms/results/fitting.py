"""Samples until the draws pass their check, raising only settings that the user left alone."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_ms import limits
from bayes_ms.backend.sampling import Sampler, Settings
from bayes_ms.errors import INTERRUPTED, ModelError, counted
from bayes_ms.progress import Progress
from bayes_ms.results.convergence import LEAST_ESS, Convergence
from bayes_ms.results.fit import Fit
from bayes_ms.results.trees import draws_tree

if TYPE_CHECKING:
    from bayes_ms.model import Model

DEFAULTS: dict[str, Any] = dict(draws=1000, tune=400, target_accept=0.8)
# Where draws cost seconds. With fewer still, R-hat's own noise would often fail the check.
LEAN: dict[str, Any] = dict(draws=600, tune=200)
MUCH_WORK = 5e5
CAREFUL_ACCEPT = (0.9, 0.97, 0.995)
ROUNDS = 4
MOST_DRAWS = 16_000


def settings_from(given: dict[str, Any], chains: int, cores: int | None, seed: int) -> Settings:
    settings = Settings(**DEFAULTS | given, chains=chains, cores=cores, seed=seed)
    for name, least in dict(draws=4, tune=1, chains=1, cores=1).items():
        value = getattr(settings, name)
        if value is not None and (not isinstance(value, int | np.integer) or value < least):
            raise ModelError(f"{name} must be a whole number from {least}, not {value!r}.")
    if not 0 < settings.target_accept < 1:
        raise ModelError(f"target_accept must lie between 0 and 1, not {settings.target_accept!r}.")
    return settings


def sample(
    model: "Model", settings: Settings, given: dict[str, Any], notes: list[str], bar: Progress
) -> Fit:
    if model._problem.work > MUCH_WORK:
        settings = replace(settings, **LEAN | given)
    width = 3 * (sum(model._problem.sizes.values()) + model.design.n_theta) * settings.chains
    limits.check_memory("The draws", width * settings.draws, "Ask for fewer draws or chains.")
    most_draws = min(MOST_DRAWS, limits.ARRAY_BYTES // (8 * width))
    first = settings
    sampler = Sampler(model._problem)

    def report(finished: int, divergences: int) -> None:
        text = f"Sampling, {counted(divergences, 'divergence')}"
        total = settings.chains * (settings.tune + settings.draws)
        bar.update(text, finished, total)

    def run(settings: Settings) -> Fit:
        variables, statistics = sampler.sample(settings, report)
        idata = draws_tree(
            model.design, "posterior", variables, settings.seed, sample_stats=statistics
        )
        return Fit(model, idata, list(notes))

    fit = run(settings)
    for _ in range(ROUNDS - 1):
        raised = replace(_raised(settings, fit.convergence, most_draws), **given)
        if raised == settings or fit.convergence.interrupted:
            break
        try:
            longer = run(raised)
        except KeyboardInterrupt:
            longer = None
        if longer is None or len(longer._flat()) < len(fit._flat()):
            # Ctrl-C came before the longer run had caught up with this one.
            fit.idata["sample_stats"].attrs[INTERRUPTED] = 1
            return Fit(model, fit.idata, fit.notes)
        fit, settings = longer, raised
    if settings != first:
        fit.notes.append(
            f"The first run failed its check, so this one used draws={settings.draws}, "
            f"tune={settings.tune} and target_accept={settings.target_accept}."
        )
    return fit


def _raised(settings: Settings, convergence: Convergence, most_draws: int) -> Settings:
    if convergence.divergences:
        higher = [accept for accept in CAREFUL_ACCEPT if accept > settings.target_accept]
        # Many divergences will not yield to a small change.
        step = min(int(convergence.divergences > 10), len(higher) - 1)
        settings = replace(
            settings, target_accept=higher[step] if higher else settings.target_accept
        )
    if not convergence.mixed:
        factor = np.clip(math.ceil(2 * LEAST_ESS / max(convergence.least_ess, 1)), 2, 4)
        draws = max(settings.draws, min(int(factor) * settings.draws, most_draws))
        settings = replace(settings, draws=draws, tune=max(settings.tune, min(draws // 2, 1000)))
    return settings
