"""Picks, from what the user stated, the prior of one parameter."""

from collections.abc import Iterable, Mapping
from typing import Any

from bayes_ms.errors import ModelError, unknown
from bayes_ms.spec.priors import Prior

type Stated = Prior | Mapping[Any, Prior] | None


def choose(stated: Stated, keys: Iterable[object], default: Prior) -> Prior:
    """The stated prior, or in a dict that of the first key present, or else the default."""
    if isinstance(stated, Mapping):
        return next((stated[key] for key in keys if key in stated), default)
    return stated or default


def check_keys(
    stated: object, known: Iterable[object], kind: str, where: str = "a dict of priors"
) -> None:
    """A misspelt key must not leave a default in force unseen."""
    known = dict.fromkeys(known)
    for key in stated if isinstance(stated, Mapping) else ():
        if key not in known:
            alike = [other for other in known if isinstance(other, tuple) == isinstance(key, tuple)]
            raise ModelError(f"In {where}: " + unknown(kind, key, alike or known))
