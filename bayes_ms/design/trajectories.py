"""A marker's formula, as coefficients for each subject on a few functions of time."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from formulaic import Formula
from numpy.polynomial.legendre import leggauss
from scipy import linalg

from bayes_ms.design.formulas import Coding, ParsedFormula, factor_columns
from bayes_ms.design.patterns import distinct_rows
from bayes_ms.errors import ModelError

INTERCEPT = "Intercept"
AREA_CELLS = 64


@dataclass(frozen=True)
class MarkerFormula:
    """The parts of "response ~ fixed + (random | id)". A part that is only 1 is None."""

    response: ParsedFormula
    fixed: ParsedFormula | None
    random: ParsedFormula | None
    random_intercept: bool
    id: str

    @classmethod
    def of(cls, text: str, available: Collection[str]) -> Self:
        response, right = text.split("~")
        fixed, random, group = _split_random(right, text)
        if not _has_intercept(fixed):
            raise ModelError(f"The fixed part of {text!r} must keep its intercept.")

        def parsed(part: str) -> ParsedFormula | None:
            return None if part.strip() == "1" else ParsedFormula.of(part, available)

        plain = response.strip() in available or re.fullmatch(r"\s*`[^`]*`\s*", response)
        left = ParsedFormula.of(response.strip() if plain else f"I({response})", available)
        return cls(left, parsed(fixed), parsed(random), _has_intercept(random), group.strip(" `"))

    @property
    def parts(self) -> list[ParsedFormula]:
        return [part for part in (self.fixed, self.random) if part]


def _split_random(right: str, whole: str) -> tuple[str, str, str]:
    bare = re.sub(r"`[^`]*`", lambda match: "_" * len(match[0]), right)
    depth = np.cumsum([(c == "(") - (c == ")") for c in bare])
    bar = bare.find("|")
    if bare.count("|") != 1 or depth[bar] != 1 or depth[-1]:
        raise ModelError(
            f"The formula {whole!r} needs exactly one random part, in parentheses and with one "
            "bar, as in 'y ~ t + (1 + t | id)'."
        )
    outside = np.flatnonzero(depth == 0)
    first, last = max(outside[outside < bar], default=-1) + 1, min(outside[outside > bar])
    rest = [part.strip().strip("+").strip() for part in (right[:first], right[last + 1 :])]
    fixed = " + ".join(part for part in rest if part) or "1"
    return fixed, right[first + 1 : bar], right[bar + 1 : last]


def _has_intercept(part: str) -> bool:
    return not re.search(
        r"(^|\+)\s*0\s*($|\+)|-\s*1\s*($|\+)", re.sub(r"`[^`]*`|\([^()]*\)", "_", part)
    )


def _raw_coding(formula: ParsedFormula, frame: pd.DataFrame) -> Coding:
    """Columns as the formula writes them, so that the fixed effects mean what they do in R."""
    coding = Coding.learn(formula, frame[list(formula.columns)], None)
    return replace(coding, centre=np.zeros(len(coding.labels)), anchors={})


def _columns(coding: Coding | None, frame: pd.DataFrame, intercept: bool = True) -> np.ndarray:
    own = (
        coding.matrix(frame[list(coding.formula.columns)]) if coding else np.empty((len(frame), 0))
    )
    return np.hstack([np.ones((len(frame), int(intercept))), own])


@dataclass(frozen=True, eq=False)
class Trajectory:
    """All that a marker's formula has learnt from data.

    `clock` makes the functions of time, beside 1, that every column is a weighted sum of. `mean`
    and `sd` are the response's, and `time_sd` is that of the times that the data cover.
    """

    response: Coding
    fixed: Coding | None
    random: Coding | None
    clock: Coding | None
    random_intercept: bool
    id: str
    time: str
    span: tuple[float, float]
    mean: float
    sd: float
    time_sd: float

    @classmethod
    def learn(
        cls, formula: MarkerFormula, time: str, measured: pd.DataFrame, frame: pd.DataFrame
    ) -> Self:
        """`frame` has the visits' times and covariates, and rows for both ends of follow-up."""
        response = _raw_coding(formula.response, measured)
        if len(response.labels) != 1:
            raise ModelError("The left side of a marker's formula must be one number.")
        products: dict[Any, None] = {}
        for term in (term for part in formula.parts for term in part.terms):
            timed = [f for f in term.factors if time in factor_columns(f, list(frame.columns))]
            if any(set(factor_columns(f, list(frame.columns))) != {time} for f in timed):
                raise ModelError(
                    f"The term {str(term)!r} mixes time with a covariate inside one function. "
                    "Write it as a product, with ':'."
                )
            if timed:
                products[type(term)(timed)] = None
        clock = ParsedFormula(type(Formula("1"))([*Formula("1"), *products]), (time,), frozenset())
        fixed, random, of_time = (
            _raw_coding(part, frame) if part else None
            for part in (formula.fixed, formula.random, clock if products else None)
        )
        y = response.matrix(measured)[:, 0]
        y, times = y[np.isfinite(y)], frame[time].to_numpy()
        summary = (float(y.mean()), float(y.std())) if len(y) else (0.0, 0.0)
        span = float(times.min()), float(times.max())
        return cls(
            response,
            fixed,
            random,
            of_time,
            formula.random_intercept,
            formula.id,
            time,
            span,
            *summary,
            float(times.std()),
        )

    @property
    def formula(self) -> MarkerFormula:
        fixed, random = (own.formula if own else None for own in (self.fixed, self.random))
        return MarkerFormula(self.response.formula, fixed, random, self.random_intercept, self.id)

    @property
    def fixed_labels(self) -> list[str]:
        return [INTERCEPT, *(self.fixed.labels if self.fixed else ())]

    @property
    def random_labels(self) -> list[str]:
        return [INTERCEPT] * self.random_intercept + (self.random.labels if self.random else [])

    @property
    def covariates(self) -> list[str]:
        used = (name for c in (self.fixed, self.random) if c for name in c.formula.columns)
        return [name for name in dict.fromkeys(used) if name != self.time]

    @property
    def typical(self) -> Mapping[str, Any]:
        found = {k: v for c in (self.random, self.fixed) if c for k, v in c.typical.items()}
        return {name: found[name] for name in self.covariates}

    @property
    def size(self) -> int:
        """The number of functions of time."""
        return 1 + (len(self.clock.labels) if self.clock else 0)

    def design(self, subjects: pd.DataFrame, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fixed and random columns, for each row of covariates at its own time."""
        frame = subjects.reset_index(drop=True).assign(**{self.time: times})
        return _columns(self.fixed, frame), _columns(self.random, frame, self.random_intercept)

    def functions(self, times: np.ndarray, kind: str = "value") -> np.ndarray:
        """The functions of time, or their slopes or areas: (times, size)."""
        if kind == "value":
            return _columns(self.clock, pd.DataFrame({self.time: times}))
        low, high = self.span
        if kind == "slope":
            # Some splines are not defined beyond the span, so the difference stays inside it.
            step = 1e-6 * (high - low)
            before = np.where(times >= low, np.maximum(times - step, low), times - step)
            after = np.where(times <= high, np.minimum(times + step, high), times + step)
            return np.asarray(
                (self.functions(after) - self.functions(before)) / (after - before)[:, None]
            )
        edges, at = np.unique(
            np.r_[times, 0, np.linspace(low, high, AREA_CELLS)], return_inverse=True
        )
        (points, weights), widths = leggauss(4), np.diff(edges)
        inside = self.functions((edges[:-1, None] + widths[:, None] * (points + 1) / 2).ravel())
        cells = np.einsum("cpf,p,c->cf", inside.reshape(len(widths), 4, -1), weights / 2, widths)
        totals = np.vstack([np.zeros(self.size), cells.cumsum(axis=0)])[at]
        return np.asarray(totals[: len(times)] - totals[len(times)])

    def loadings(self, subjects: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each fixed and random column's weights on the functions: (subjects, size, columns)."""
        times, solve = self._interpolation
        codes = [pd.factorize(subjects[name])[0] for name in self.covariates]
        pattern, first = distinct_rows(codes or [np.zeros(len(subjects), dtype=int)])
        repeated = subjects[self.covariates].iloc[np.repeat(first, len(times))]
        results = []
        for columns in self.design(repeated, np.tile(times, len(first))):
            values = columns.reshape(len(first), len(times), -1)
            weights = solve @ values
            # Zeros that rounding has spoilt would cost time in every gradient.
            noise = 1e-11 * np.abs(solve) @ np.abs(values)
            results.append(np.where(np.abs(weights) > noise, weights, 0)[pattern])
        return results[0], results[1]

    @cached_property
    def _interpolation(self) -> tuple[np.ndarray, np.ndarray]:
        """A few times that fix a weighted sum of the functions, and the map to its weights."""
        grid = np.linspace(*self.span, 400)
        values = self.functions(grid)
        if not np.isfinite(values).all():
            raise ModelError(
                f"A marker's formula is not finite at every {self.time!r} in {self.span}."
            )
        scale = np.abs(values).max(axis=0)
        chosen = linalg.qr((values / scale).T, pivoting=True, mode="r")[1][: self.size]
        return grid[chosen], np.linalg.pinv(values[chosen] / scale, 1e-10) / scale[:, None]
