"""Runs many fits on any executor, keeps the finished ones, and reports those that fail."""

import hashlib
import inspect
import os
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import Executor, as_completed
from contextlib import closing
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bayes_ms.assess.atomic import read_tree, write_tree
from bayes_ms.data.histories import Histories
from bayes_ms.errors import ConvergenceWarning, ModelError, SparseDataWarning, listing, unknown
from bayes_ms.progress import Progress

if TYPE_CHECKING:
    import xarray as xr

    from bayes_ms.model import Model
    from bayes_ms.results.fit import Fit

type Folder = str | os.PathLike[str] | None
type Task = tuple[Callable[..., Any], *tuple[Any, ...]]

ADDED_TERMS = "Terms that were added to pymc_model shaped these draws, but were not saved."

# Warning filters belong to the whole process, and a fit's chains already run in threads.
_ONE_AT_A_TIME = threading.Lock()


class FailedFitWarning(UserWarning):
    """Some of a study's fits failed. The others are kept."""


@dataclass(frozen=True, eq=False)
class Recipe:
    """A frozen model and how to fit it: what is sent to a worker."""

    kind: type["Model"]
    data: Histories
    effects: tuple[Any, ...]
    baseline: dict[Any, Any]
    options: dict[str, Any]

    @classmethod
    def of(cls, model: "Model", seed: int, options: Mapping[str, Any]) -> Self:
        check_refittable(model)
        known = list(inspect.signature(type(model).fit).parameters)[1:]
        for name in options.keys() - set(known):
            raise ModelError(unknown("argument of fit()", name, known))
        layout, settings = model.design.layout, {**options, "random_seed": seed}
        return cls(
            type(model), model.data, layout.stated_effects, dict(layout.stated_baseline), settings
        )

    def fit(self, data: Histories | None = None) -> "Fit":
        data = self.data if data is None else data
        return self.fit_model(self.kind(data, self.effects, self.baseline))

    def fit_model(self, model: "Model") -> "Fit":
        return finished(model.fit(**self.options | dict(progressbar=False)))


def finished(fit: "Fit") -> "Fit":
    """A fit within a study, where Ctrl-C is meant for the whole of it."""
    if fit.convergence.interrupted:
        raise KeyboardInterrupt
    return fit


def check_refittable(subject: "Model | Fit") -> None:
    model: Any = getattr(subject, "model", subject)
    if model._is_extended or ADDED_TERMS in getattr(subject, "notes", ()):
        raise ModelError(
            "Terms were added to this model's pymc_model, and a refit would leave them out. Fit "
            "each variant yourself."
        )


@dataclass(frozen=True)
class Runner:
    """Where fits run, and where they are kept. Without an executor they run here, in turn."""

    executor: Executor | None = None
    folder: Folder = None
    progressbar: bool = True
    failures: dict[Any, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.executor is not None and not isinstance(self.executor, Executor):
            raise ModelError(
                f"executor= takes a concurrent.futures.Executor, not {type(self.executor).__name__}"
                ". For a Dask client, pass client.get_executor()."
            )

    def run[K: Hashable](self, tasks: Mapping[K, Task]) -> dict[K, Any]:
        """The results, in the tasks' order. Those that raised are in `failures` instead.

        To be kept in a folder, a result must be a DataTree.
        """
        paths, done = dict[K, Path](), dict[K, "xr.DataTree"]()
        if self.folder is not None:
            (folder := Path(self.folder).expanduser()).mkdir(parents=True, exist_ok=True)
            paths = {name: folder / f"{fingerprint(task)}.nc" for name, task in tasks.items()}
            kept = ((name, _read_back(path)) for name, path in paths.items())
            done = {name: tree for name, tree in kept if tree is not None}
        waiting = {name: task for name, task in tasks.items() if name not in done}
        outcomes = self._outcomes(waiting)
        with Progress("Fitting", len(waiting), self.progressbar, quiet=0) as bar, closing(outcomes):
            for name, outcome in outcomes:
                bar.advance()
                if isinstance(outcome, str):
                    self.failures[name] = outcome
                    continue
                done[name] = outcome
                if paths:
                    write_tree(outcome, paths[name])
        return {name: done[name] for name in tasks if name in done}

    def failure_notes(self) -> list[str]:
        """One sentence for each cause, with the fits that it ended."""
        names: dict[str, list[Any]] = {}
        for name, cause in self.failures.items():
            names.setdefault(cause, []).append(name)
        return [f"The fit failed for {listing(own)}: {cause}" for cause, own in names.items()]

    def _outcomes(self, tasks: Mapping[Any, Task]) -> Any:
        if self.executor is None:
            yield from ((name, _attempt(*task)) for name, task in tasks.items())
            return
        futures = {}
        try:
            for name, task in tasks.items():
                try:
                    futures[self.executor.submit(_attempt, *task)] = name
                except RuntimeError as error:  # the pool is broken or shut down
                    yield name, _cause(error)
            for future in as_completed(futures):
                lost = RuntimeError("Cancelled.") if future.cancelled() else future.exception()
                yield futures[future], future.result() if lost is None else _cause(lost)
        finally:
            for future in futures:
                future.cancel()


def _attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    with _ONE_AT_A_TIME, warnings.catch_warnings():
        # A study reports these itself, under each fit's name.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", SparseDataWarning)
        try:
            return function(*arguments)
        except Exception as error:
            return _cause(error)


def _cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _read_back(path: Path) -> "xr.DataTree | None":
    try:
        return read_tree(path) if path.exists() else None
    except (OSError, ValueError, KeyError):
        return None


def _draws(recipe: Recipe) -> "xr.DataTree":
    fit = recipe.fit()
    fit.idata.attrs["notes"] = "\n".join(fit.notes)
    return fit.idata


def refit_all[K: Hashable](
    like: "Fit", models: Mapping[K, "Model"], runner: Runner, seed: int, options: Mapping[str, Any]
) -> dict[K, "Fit"]:
    """Fit each model. All get one seed, so adding a model changes none of the others."""
    recipes = {name: Recipe.of(model, seed, options) for name, model in models.items()}
    if runner.executor is None and runner.folder is None:
        # Nothing has to travel, so nothing need be built or checked twice.
        return runner.run({name: (own.fit_model, models[name]) for name, own in recipes.items()})
    trees = runner.run({name: (_draws, own) for name, own in recipes.items()})
    return {
        name: type(like)(models[name], tree, tree.attrs.pop("notes", "").splitlines())
        for name, tree in trees.items()
    }


def seeds(random_seed: Any, n: int) -> list[int]:
    return [int(seed) for seed in np.random.default_rng(random_seed).integers(2**62, size=n)]


def fingerprint(value: object) -> str:
    """The same for the same data, model and settings, in any process."""
    digest = hashlib.sha256()
    for piece in _pieces(value):
        digest.update(piece if isinstance(piece, bytes) else f"{piece}\0".encode())
    return digest.hexdigest()[:32]


def _pieces(value: Any) -> Iterator[bytes | str]:
    yield type(value).__name__
    if isinstance(value, type) or inspect.isfunction(value):
        yield value.__qualname__
    elif isinstance(value, pd.Series | pd.Index):
        yield str(getattr(value.dtype, "categories", pd.Index([])).tolist())
        yield pd.util.hash_pandas_object(value, index=False).to_numpy().tobytes()
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield from (str(value.shape), value.tobytes())
    elif is_dataclass(value):
        yield from _pieces([getattr(value, own.name) for own in fields(value)])
    elif isinstance(value, Mapping | pd.DataFrame):
        yield from _pieces(list(value.items()))
    elif isinstance(value, list | tuple | np.ndarray):
        yield str(len(value))
        for item in value:
            yield from _pieces(item)
    else:
        yield repr(sorted(map(str, value)) if isinstance(value, set | frozenset) else value)
