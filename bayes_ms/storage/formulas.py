"""Formulaic's state as plain values, and the check that a stored formula calls only transforms."""

import ast
from typing import Any

import numpy as np
from formulaic import ModelSpec, SimpleFormula
from formulaic.materializers.base import EncodedTermStructure
from formulaic.materializers.types import EvaluatedFactor, ScopedFactor, ScopedTerm
from formulaic.parser.types import Factor, Term
from formulaic.utils.code import sanitize_variable_names

from bayes_ms.design.formulas import FUNCTIONS

_TRANSFORMS = "log log10 log2 exp exp10 exp2 bs center poly scale standardize C I Q"
_CONTRASTS = "treatment sum helmert poly diff SAS custom"
_NUMPY = "where clip round sinc select digitize isin mean median std min max pi e inf"
KNOWN = frozenset(
    [
        *FUNCTIONS,
        *_TRANSFORMS.split(),
        *("Treatment", "Sum", "Helmert", "Poly", "Diff"),
        *(f"contr.{name}" for name in _CONTRASTS.split()),
        *(f"np.{name}" for name in _NUMPY.split()),
        *(f"np.{name}" for name, own in vars(np).items() if isinstance(own, np.ufunc)),
    ]
)
_PLAIN = (
    *(ast.Expression, ast.Constant, ast.Load, ast.keyword, ast.List, ast.Tuple, ast.Dict),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)


def unknown_code(factor: Factor) -> str | None:
    """The first part of a factor that is not a column, a constant, arithmetic or a transform."""
    if factor.eval_method is not Factor.EvalMethod.PYTHON:
        return None
    tree = ast.parse(sanitize_variable_names(factor.expr, {}, {}), mode="eval")
    # Formulaic pastes a call's text between double quotes, into code that it then runs.
    if '"' in ast.unparse(tree):
        return factor.expr
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=called) | (ast.Attribute() as called):
                if ast.unparse(called) not in KNOWN:
                    return ast.unparse(called)
            case ast.Name(id=name):
                if name.startswith("__") and name.endswith("__"):
                    return name
            case _ if not isinstance(node, _PLAIN):
                return factor.expr
    return None


def simple_formula(terms: Any) -> SimpleFormula:
    """Only of terms, whose factors were checked: never of text, which formulaic would parse."""
    if not all(type(t) is Term and all(type(f) is Factor for f in t.factors) for t in terms):
        raise TypeError("A formula must be a list of terms.")
    return SimpleFormula(list(terms))


def spec_fields(spec: ModelSpec) -> dict[str, Any]:
    assert spec.structure is not None
    return dict(
        formula=spec.formula,
        structure=[
            (
                own.term,
                [
                    (scoped.scale, [(f.factor.factor, f.reduced) for f in scoped.factors])
                    for scoped in own.scoped_terms
                ],
                list(own.columns),
            )
            for own in spec.structure
        ],
        transforms=spec.transform_state,
        # The contrasts follow from the formula and the categories.
        encoders={
            name: (kind.value, {key: own for key, own in state.items() if key != "contrasts"})
            for name, (kind, state) in spec.encoder_state.items()
        },
    )


def spec_from(formula: Any, structure: Any, transforms: Any, encoders: Any) -> ModelSpec:
    def scoped(scale: float, factors: list[tuple[Factor, bool]]) -> ScopedTerm:
        blank: Any = None
        return ScopedTerm([ScopedFactor(EvaluatedFactor(f, blank), r) for f, r in factors], scale)

    return ModelSpec(
        formula=simple_formula(formula),
        na_action="ignore",
        output="numpy",
        structure=[
            EncodedTermStructure(term, [scoped(*own) for own in parts], columns)
            for term, parts, columns in structure
        ],
        transform_state=transforms,
        encoder_state={name: (Factor.Kind(kind), own) for name, (kind, own) in encoders.items()},
    )


# For each class: the arguments that state an instance, and what makes one from them.
FORMULA_CLASSES: dict[type, tuple[Any, Any]] = {
    ModelSpec: (spec_fields, spec_from),
    SimpleFormula: (lambda own: dict(terms=list(own)), simple_formula),
    Term: (lambda own: dict(factors=own.factors), lambda factors: Term(factors)),
    Factor: (
        lambda own: dict(expr=own.expr, method=own.eval_method.value, kind=own.kind.value),
        lambda expr, method, kind: Factor(expr, eval_method=method, kind=kind),
    ),
}
