"""Formulas: the columns that they use, and the design columns that they make."""

import ast
import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.materializers import PandasMaterializer
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.cubic_spline import cubic_spline
from formulaic.utils.stateful_transforms import stateful_transform

from bayes_ms.data.labels import label
from bayes_ms.display import number
from bayes_ms.errors import DataError, ModelError, listing, unknown

# The baseline is the intercept, so cubic splines must leave the constant out.
_natural = stateful_transform(partial(cubic_spline, cyclic=False, constraints="center"))
_cyclic = stateful_transform(partial(cubic_spline, cyclic=True, constraints="center"))
FUNCTIONS = {"cr": _natural, "cs": _natural, "cc": _cyclic, "sqrt": np.sqrt, "abs": np.abs}
_QUOTED = r"`[^`]*`|'[^']*'|\"[^\"]*\""


@dataclass(frozen=True)
class ParsedFormula:
    """`columns` are the data's columns that it uses; `factors`, those that it wraps in C()."""

    terms: SimpleFormula
    columns: tuple[str, ...]
    factors: frozenset[str]

    @classmethod
    def of(cls, text: str, available: Collection[str]) -> Self:
        try:
            parsed = Formula(_with_backticks(text, available))
        except (FormulaicError, SyntaxError) as error:
            raise ModelError(
                f"Cannot read the formula {text!r}: {str(error).splitlines()[0]} "
                "Put unusual column names in `backticks`."
            ) from None
        if not isinstance(parsed, SimpleFormula):
            raise ModelError(
                f"The formula {text!r} must be only terms, with no ~ or | between them."
            )
        terms = [term for term in parsed if str(term) != "1"]
        uses = [_uses(factor, available) for term in terms for factor in term.factors]
        columns = tuple(dict.fromkeys(name for names, _ in uses for name in names))
        if not columns:
            raise ModelError(f"The formula {text!r} uses no column of the data.")
        wrapped = frozenset(name for _, names in uses for name in names)
        return cls(SimpleFormula([*Formula("1"), *terms]), columns, wrapped)


def _with_backticks(text: str, available: Collection[str]) -> str:
    if text in available:
        return f"`{text}`"
    return re.sub(
        rf"{_QUOTED}|[^\W\d][\w.]*",
        lambda word: f"`{word[0]}`" if "." in word[0] and word[0] in available else word[0],
        text,
    )


def factor_columns(factor: Any, available: Collection[str]) -> list[str]:
    return _uses(factor, available)[0]


def _uses(factor: Any, available: Collection[str]) -> tuple[list[str], list[str]]:
    """The columns in one factor of a term, and those among them that stand directly in C()."""
    names, wrapped = [], []
    if factor.eval_method.value == "lookup":
        names = [factor.expr]
    elif factor.eval_method.value == "python":
        quoted = re.findall(r"`([^`]*)`", factor.expr)
        alias = {f"_{i}": name for i, name in enumerate(quoted)}
        code = re.sub(r"`([^`]*)`", lambda match: f"_{quoted.index(match[1])}", factor.expr)
        nodes = list(ast.walk(ast.parse(code, mode="eval")))
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        called = {call.func for call in calls}
        for node in nodes:
            if isinstance(node, ast.Name) and node not in called:
                name = alias.get(node.id, node.id)
                if name in available or name not in TRANSFORMS:
                    names.append(name)
        for call in calls:
            function, first = ast.unparse(call.func), next(iter(call.args), None)
            if function == "lag":
                raise ModelError("lag() would take values from other subjects' rows.")
            if function == "Q" and isinstance(first, ast.Constant):
                names.append(str(first.value))
            if function == "C" and isinstance(first, ast.Name):
                wrapped.append(alias.get(first.id, first.id))
    for name in names:
        if name not in available:
            raise DataError(unknown("column", name, available))
    return names, wrapped


class _Materializer(PandasMaterializer):
    """Measures the numeric factors of a product from anchors, so that no zero is special."""

    REGISTER_NAME = "bayes_ms"
    REGISTER_INPUTS = ()

    anchors: Mapping[str, float]
    in_products: dict[str, np.ndarray]

    @PandasMaterializer.override
    def _get_columns_for_term(
        self, factors: list[dict[str, Any]], spec: ModelSpec, scale: float = 1
    ) -> dict[str, Any]:
        if len(factors) > 1:
            factors = [{n: np.asarray(v, float) for n, v in factor.items()} for factor in factors]
            for factor in factors:
                self.in_products |= factor
            factors = [{n: v - self.anchors.get(n, 0) for n, v in f.items()} for f in factors]
        return super()._get_columns_for_term(factors, spec, scale)


def _evaluate(
    spec: ModelSpec, frame: pd.DataFrame, anchors: Mapping[str, float]
) -> tuple[np.ndarray, ModelSpec, dict[str, np.ndarray]]:
    materializer = _Materializer(frame, context=FUNCTIONS)
    materializer.anchors, materializer.in_products = anchors, {}
    try:
        with (
            np.errstate(all="ignore"),
            warnings.catch_warnings(action="error", category=UserWarning),
        ):
            matrix: Any = materializer.get_model_matrix(spec)
    except (FormulaicError, ValueError, TypeError, Warning) as error:
        raise ModelError(
            f"Cannot evaluate the formula {str(spec.formula)[4:]!r}: {error}"
        ) from None
    return np.asarray(matrix, dtype=float)[:, 1:], matrix.model_spec, materializer.in_products


@dataclass(frozen=True, eq=False)
class Coding:
    """All that a formula has learnt from data, so that other data get the same columns.

    `centre` holds the design columns at the reference. `unit` is a large but ordinary difference
    in each: the distance between its values if it has two, and otherwise twice its `sd`.
    """

    formula: ParsedFormula
    spec: ModelSpec
    levels: Mapping[str, tuple[Any, ...]]
    anchors: Mapping[str, float]
    typical: Mapping[str, Any]
    stated: Mapping[str, Any]
    centre: np.ndarray
    sd: np.ndarray
    unit: np.ndarray

    @classmethod
    def learn(
        cls,
        formula: ParsedFormula,
        frame: pd.DataFrame,
        reference: float | Mapping[str, Any] | None,
    ) -> Self:
        levels = {
            name: tuple(frame[name].cat.categories)
            for name in frame.columns
            if isinstance(frame[name].dtype, pd.CategoricalDtype)
        }
        numeric = [name for name in formula.columns if name not in {*levels, *formula.factors}]
        if isinstance(reference, Real):
            reference = dict.fromkeys(numeric, reference)
        stated: dict[str, Any] = dict(reference or {})  # type: ignore[arg-type]
        for name in stated.keys() - set(formula.columns):
            raise ModelError(
                "reference=: " + unknown("column in this effect", name, formula.columns)
            )
        for name in formula.factors - levels.keys():
            levels[name] = tuple(_plain(value) for value in np.unique(frame[name]))
        frame = _conform(frame, levels)
        at_reference = _conform(frame.assign(**stated), levels) if stated else frame
        typical = {n: float(at_reference[n].mean()) for n in numeric}
        typical |= {n: stated.get(n, levels[n][0]) for n in levels}

        blank = ModelSpec(formula=formula.terms, na_action="ignore", output="numpy")
        matrix, spec, in_products = _evaluate(blank, frame, {})
        anchors = {}
        if in_products:
            for name, values in _evaluate(spec, at_reference, {})[2].items():
                # An indicator keeps its usual meaning; a factor's columns are left as they are.
                if not _is_factor_column(spec, name):
                    two_valued = _is_two_valued(in_products[name])
                    anchors[name] = float(values.min() if two_valued else values.mean())
            matrix = _evaluate(spec, frame, anchors)[0]
        centred_on = _evaluate(spec, at_reference, anchors)[0] if stated else matrix
        with np.errstate(invalid="ignore"):
            constant = np.ptp(centred_on, axis=0) == 0
            centre = np.where(constant, centred_on[0], centred_on.mean(axis=0))
            width = np.ptp(matrix, axis=0)
            sd = np.where(width > 0, matrix.std(axis=0), 0.5)
        unit = np.where(
            [_is_two_valued(column) for column in matrix.T] & (width > 0), width, 2 * sd
        )
        if stated and np.isfinite(matrix).all() and not np.isfinite(centre).all():
            raise ModelError(f"The formula is not finite at the reference {stated}.")
        return cls(formula, spec, levels, anchors, typical, stated, centre, sd, unit)

    @property
    def labels(self) -> list[str]:
        return list(self.spec.column_names[1:])

    @property
    def terms(self) -> list[str]:
        """The formula's term that each column belongs to."""
        return [str(term) for term, columns in self.spec.term_indices.items() for _ in columns][1:]

    def matrix(self, frame: pd.DataFrame) -> np.ndarray:
        """The design columns, measured from the reference."""
        columns = _evaluate(self.spec, _conform(frame, self.levels), self.anchors)[0]
        return np.asarray(columns - self.centre)

    def profile(self, at: Mapping[str, Any]) -> np.ndarray:
        """The design row with these columns set, and the others at their typical values."""
        own = {name: value for name, value in at.items() if name in self.formula.columns}
        row: np.ndarray = self.matrix(pd.DataFrame([{**self.typical, **own}]))[0]
        if not np.isfinite(row).all():
            raise ModelError(f"The formula is not finite at {own}.")
        return row

    def differences(self) -> list[tuple[str | None, str]]:
        """For each column, what its coefficient compares: a numeric factor if any, and the rest."""
        described: list[tuple[str | None, str]] = []
        interacting = [term for term in self.spec.terms if len(term.factors) > 1]
        for name, term in zip(self.labels, self._term_objects(), strict=True):
            if len(term.factors) > 1:
                described.append((name, " (interaction: a ratio of ratios)"))
                continue
            (factor,) = term.factors
            partners = {
                other.expr: None
                for product in interacting
                if factor in product.factors
                for other in product.factors
                if other != factor
            }
            where = ", ".join(map(self._anchor_text, partners))
            where = f" at {where}" if where else ""
            if (levels := self._levels_of(factor.expr)) is None:
                basis = len(self.spec.term_indices[term]) > 1
                described.append(
                    (name, " (a basis column: compare values with at=)" if basis else where)
                )
            elif (base := self._base_level(factor.expr)) is not None:
                level = next(v for v in levels if name == f"{factor.expr}[T.{v}]")
                described.append((None, f"{level} vs {base}{where}"))
            else:
                described.append((name, where))
        return described

    def _term_objects(self) -> list[Any]:
        return [term for term, columns in self.spec.term_indices.items() for _ in columns][1:]

    def _levels_of(self, expression: str) -> list[Any] | None:
        return self.spec.encoder_state[expression][1].get("categories")

    def _base_level(self, expression: str) -> Any:
        """The level that treatment coding leaves out; None under any other coding."""
        left = [
            v
            for v in self._levels_of(expression) or ()
            if f"{expression}[T.{v}]" not in self.labels
        ]
        return left[0] if len(left) == 1 else None

    def _anchor_text(self, expression: str) -> str:
        if expression in self.anchors:
            return f"{expression} = {number(self.anchors[expression])}"
        base = self._base_level(expression)
        return f"the centre of {expression}" if base is None else f"{expression} = {base}"


def _is_two_valued(column: np.ndarray) -> bool:
    return bool(((column == column.min()) | (column == column.max())).all())


def _is_factor_column(spec: ModelSpec, name: str) -> bool:
    return any(
        kind.value == "categorical" and name.startswith(f"{expression}[")
        for expression, (kind, _) in spec.encoder_state.items()
    )


def _plain(value: float) -> float:
    """Whole numbers as integers, so that a level reads 2 and not 2.0."""
    return int(value) if float(value).is_integer() else float(value)


def _conform(frame: pd.DataFrame, levels: Mapping[str, tuple[Any, ...]]) -> pd.DataFrame:
    """Give each factor its known levels, and make every other column numeric."""
    columns: dict[str, Any] = {}
    for name in frame.columns:
        if name not in levels:
            if not pd.api.types.is_numeric_dtype(frame[name]):
                raise DataError(f"{name!r} must be a number, not {frame[name].iloc[0]!r}.")
            columns[name] = frame[name].astype(float)
            continue
        known = {label(level): i for i, level in enumerate(levels[name])}
        codes, found = pd.factorize(frame[name], use_na_sentinel=False)
        if unseen := [value for value in found if label(value) not in known]:
            raise DataError(
                f"{name!r} has no level {listing(unseen)} in this model. "
                f"Known: {listing(levels[name], most=20)}."
            )
        positions = np.array([known[label(value)] for value in found])[codes]
        columns[name] = pd.Categorical.from_codes(positions, pd.Index(levels[name]))
    return pd.DataFrame(columns)
