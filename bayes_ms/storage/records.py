"""Turns records into JSON and arrays, and back. Only the classes listed here can be made."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from bayes_ms.data.clocks import ClockDefinition, DeclaredClock
from bayes_ms.data.covariates import Covariate
from bayes_ms.data.graph import StateGraph
from bayes_ms.data.histories import Histories
from bayes_ms.data.timelines import Carried, Timeline
from bayes_ms.design.formulas import Coding, ParsedFormula
from bayes_ms.design.trajectories import Trajectory
from bayes_ms.spec.baselines import Cox, Product, Sum, Surface
from bayes_ms.spec.effects import Effect, Frailty
from bayes_ms.spec.markers import Feature, Marker
from bayes_ms.spec.priors import Horseshoe, Prior
from bayes_ms.spec.time_functions import Constant, Gompertz, Linear, Piecewise, Spline, Weibull
from bayes_ms.storage.formulas import FORMULA_CLASSES
from bayes_ms.storage.stand_in import Aggregates
from bayes_ms.storage.tables import TABLE_CLASSES

# Dataclasses that are stored field by field. A field added later needs a default.
RECORDS = (
    *(Histories, Covariate, Carried, Timeline, DeclaredClock, ClockDefinition, Aggregates),
    *(Effect, Frailty, Horseshoe, Coding, ParsedFormula, Feature, Marker, Trajectory),
    *(Constant, Piecewise, Spline, Linear, Gompertz, Weibull, Product, Sum, Surface, Cox),
)


def _fields(record: Any) -> dict[str, Any]:
    return {own.name: getattr(record, own.name) for own in fields(record) if own.init}


def _collection(kind: Any) -> tuple[Any, Any]:
    return lambda own: dict(items=list(own)), lambda items: kind(items)


CLASSES: dict[type, tuple[Any, Any]] = {
    **{kind: (_fields, kind) for kind in RECORDS},
    Prior: (lambda own: dict(family=own.family, **own.parameters), Prior),
    StateGraph: (lambda own: dict(transitions=own.pairs), StateGraph),
    tuple: _collection(tuple),
    frozenset: _collection(frozenset),
    set: _collection(set),
    dict: (lambda own: dict(items=list(map(list, own.items()))), lambda items: dict(items)),
    **TABLE_CLASSES,
    **FORMULA_CLASSES,
}
_MAKERS = {kind.__name__: make for kind, (_, make) in CLASSES.items()}
_KINDS = "biufmM"  # of arrays, none of which can hold an object


class Encoder:
    """`arrays` collects the arrays that the encoded values refer to."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._seen: dict[int, tuple[np.ndarray, Any]] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind not in "mM":
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self(item) for item in value]
        if isinstance(value, np.ndarray | np.generic):
            return self._array(np.asarray(value))
        value = dict(value) if isinstance(value, Mapping) else value
        kind = next((own for own in type(value).__mro__ if own in CLASSES), None)
        if kind is None or (kind in RECORDS and kind is not type(value)):
            raise TypeError(f"A value of type {type(value).__name__} cannot be saved.")
        stated = CLASSES[kind][0](value)
        return dict(type=kind.__name__, fields={name: self(own) for name, own in stated.items()})

    def _array(self, array: np.ndarray) -> Any:
        if array.dtype.kind not in _KINDS:
            return dict(objects=self(array.tolist()))
        if id(array) not in self._seen:
            name, flat = f"array_{len(self.arrays)}", np.ascontiguousarray(array).ravel()
            # netCDF has no booleans, dates or half floats, so those are kept as their bits.
            as_is = array.dtype.kind in "iuf" and array.itemsize > 2
            self.arrays[name] = flat if as_is else flat.view(f"i{array.itemsize}")
            self._seen[id(array)] = (
                array,
                dict(array=name, dtype=array.dtype.str, shape=array.shape),
            )
        return self._seen[id(array)][1]


def decode(node: Any, arrays: Mapping[Any, Any], inspect: Callable[[Any], None]) -> Any:
    """`inspect` sees each object as soon as it is made, and before any other can use it."""
    if isinstance(node, list):
        return [decode(item, arrays, inspect) for item in node]
    if not isinstance(node, dict):
        return node
    if "objects" in node:
        return np.array(decode(node["objects"], arrays, inspect), dtype=object)
    if "array" in node:
        if (dtype := np.dtype(node["dtype"])).kind not in _KINDS:
            raise TypeError(f"An array cannot be of type {dtype}.")
        return np.asarray(arrays[node["array"]]).view(dtype).reshape(node["shape"])
    if node["type"] not in _MAKERS:
        raise TypeError(f"There is no kind of record {node['type']!r}.")
    stated = {name: decode(own, arrays, inspect) for name, own in node["fields"].items()}
    inspect(made := _MAKERS[node["type"]](**stated))
    return made
