"""Runs that go through PyMC itself."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bayes_ms.backend.sampling import Settings, made_so_far


def draw_prior(model: pm.Model, names: list[str], draws: int, seed: int) -> dict[str, np.ndarray]:
    # Compiling would take longer than drawing.
    values = pm.draw([model[name] for name in names], draws, seed, mode="FAST_COMPILE")
    return {name: own.reshape(1, draws, -1) for name, own in zip(names, values, strict=True)}


def sample_extended(model: pm.Model, settings: Settings, progressbar: bool) -> xr.DataTree:
    options: dict[str, Any] = vars(settings).copy()
    options["random_seed"] = options.pop("seed")
    idata: xr.DataTree = pm.sample(
        model=model,
        progressbar=progressbar,
        quiet=not progressbar,
        compute_convergence_checks=False,
        **options,
    )
    # After Ctrl-C, PyMC returns chains that are short, or padded with NaN.
    whole = idata["sample_stats"]["energy"].count() == settings.chains * settings.draws
    return idata if whole else made_so_far(idata)
