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
            positions, statistics = _unpacked(running.wait())
        except KeyboardInterrupt:
            with warnings.catch_warnings(action="ignore"):  # ArviZ doubts so short a trace
                positions, statistics = _as_one_chain(*_unpacked(running.abort()))
            if positions.shape[1] < LEAST_DRAWS:
                raise
        except BaseException:
            running.cancel()
            raise
        stated = self.density.stated(positions, out=positions)
        sizes = self.problem.sizes
        parts = np.split(stated, np.cumsum(list(sizes.values()))[:-1], axis=-1)
        return dict(zip(sizes, parts, strict=True)), statistics

    def _nutpie_model(self) -> CompiledPyMCModel:
        start, jitter = self.problem.geometry.start, self.problem.geometry.jitter
        n = len(start)

        def initial_point(seed: int) -> np.ndarray:
            return start + jitter * np.random.default_rng(seed).uniform(-1, 1, n)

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


def _unpacked(trace: xr.DataTree) -> tuple[np.ndarray, xr.Dataset]:
    if "posterior" not in trace or "position" not in trace["posterior"]:
        raise KeyboardInterrupt  # nothing else ends a run before its first draw
    return trace["posterior"]["position"].to_numpy(), trace["sample_stats"].to_dataset()


def _as_one_chain(positions: np.ndarray, statistics: xr.Dataset) -> tuple[np.ndarray, xr.Dataset]:
    """Interrupted chains differ in length, so only end to end can they keep every draw."""
    made = ~np.isnan(positions[..., 0])
    joined = {
        name: (("chain", "draw"), own.to_numpy()[made][None])
        for name, own in statistics.items()
        if own.dims == ("chain", "draw")
    }
    coords = dict(chain=[0], draw=np.arange(made.sum()))
    return positions[made][None], xr.Dataset(joined, coords, statistics.attrs | {INTERRUPTED: 1})
