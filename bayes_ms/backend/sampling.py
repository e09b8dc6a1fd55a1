"""Runs nutpie's NUTS on the compiled density."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import nutpie
import xarray as xr
from nutpie.compile_pymc import CompiledPyMCModel

from bayes_ms.backend.addresses import address_of
from bayes_ms.backend.compiled import CompiledDensity, copy_position
from bayes_ms.backend.problem import Problem
from bayes_ms.errors import INTERRUPTED

LEAST_DRAWS = 4
STEEPEST = 10  # the drop in log density, for each parameter, within which a chain starts


@dataclass(frozen=True)
class Settings:
    draws: int
    tune: int
    chains: int
    cores: int | None
    target_accept: float
    seed: int


class Sampler:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        parts = problem.linear.likelihood.parts
        addresses = {f"{name}.address": address_of(part) for name, part in parts.items()}
        structure = problem.design.parameters.structure
        self.density = CompiledDensity(structure, problem.arrays | addresses)

    def sample(
        self, settings: Settings, report: Callable[[int, int], None]
    ) -> tuple[dict[str, np.ndarray], xr.Dataset]:
        """Each variable's draws, and statistics. `report` hears of draws and divergences.

        After Ctrl-C they are those made so far, and the statistics say so in their attributes.
        """

        def progress(chains: list[Any]) -> None:
            report(sum(c.finished_draws for c in chains), sum(c.divergences for c in chains))

        running = nutpie.sample(
            self._nutpie_model(),
            draws=settings.draws,
            tune=settings.tune,
            chains=settings.chains,
            cores=settings.cores,
            seed=settings.seed,
            target_accept=settings.target_accept,
            save_warmup=False,
            progress_bar=False,
            progress_callback=progress,
            blocking=False,
        )
        try:
            trace = running.wait()
        except KeyboardInterrupt:
            with warnings.catch_warnings(action="ignore"):  # ArviZ doubts so short a trace
                trace = made_so_far(running.abort())
        except BaseException:
            running.cancel()
            raise
        positions = trace["posterior"]["position"].to_numpy()
        stated = self.density.stated(positions, out=positions)
        sizes = self.problem.sizes
        parts = np.split(stated, np.cumsum(list(sizes.values()))[:-1], axis=-1)
        return dict(zip(sizes, parts, strict=True)), trace["sample_stats"].to_dataset()

    def _nutpie_model(self) -> CompiledPyMCModel:
        start, jitter = self.problem.geometry.start, self.problem.geometry.jitter
        n, height = len(start), self.density.value_and_gradient
        lowest = height(start)[0] - STEEPEST * n

        def initial_point(seed: int) -> np.ndarray:
            step = jitter * np.random.default_rng(seed).uniform(-1, 1, n)
            # An outlying covariate makes a cliff, and a chain that starts down it crawls.
            while height(start + step)[0] < lowest:
                step /= 2
            return np.asarray(start + step)

        # `compile_pymc_model` builds this same record, but compiles its wrappers anew on every run.
        return CompiledPyMCModel(
            compiled_logp_func=self.density.function,
            compiled_expand_func=copy_position(),
            initial_point_func=initial_point,
            user_data=self.density.table,
            shared_data={},
            shared_var_keys={},
            n_expanded=n,
            shape_info=(["position"], [slice(0, n)], [(n,)]),
            logp_func=self.density,
            expand_func=None,
            dims={},
            _n_dim=n,
            _shapes={"position": (n,)},
            _coords={},
        )


def made_so_far(trace: xr.DataTree) -> xr.DataTree:
    """Interrupted chains differ in length, so only end to end can they keep every draw."""
    energy = trace["sample_stats"].get("energy") if "sample_stats" in trace else None
    if energy is None or (made := energy.notnull().to_numpy()).sum() < LEAST_DRAWS:
        raise KeyboardInterrupt
    at = [xr.DataArray(own[None], dims=("one", "kept")) for own in np.nonzero(made)]
    joined = trace.copy()
    for name in ("posterior", "sample_stats"):
        kept = trace[name].to_dataset().drop_vars(["chain", "draw"]).isel(chain=at[0], draw=at[1])
        kept = kept.rename(one="chain", kept="draw")
        joined[name] = kept.assign_coords(chain=[0], draw=np.arange(made.sum()))
    joined["sample_stats"].attrs[INTERRUPTED] = 1
    return joined
