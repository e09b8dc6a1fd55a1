"""The errors and warnings that the package raises, and the wording that they share."""

import difflib
import warnings
from collections.abc import Iterable
from pathlib import Path

SHOWN = 5
INTERRUPTED = "interrupted"  # an attribute of the sampler's statistics


class DataError(ValueError):
    """The data cannot be read as event histories, or lack something that the model needs."""


class ModelError(ValueError):
    """The model, or a request made of it, has no meaning as stated."""


class ConvergenceWarning(UserWarning):
    """The draws cannot be trusted to represent the posterior."""


class SparseDataWarning(UserWarning):
    """The data say nothing, or too little, about some parameter."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's line, however deep in the package the cause was found."""
    warnings.warn(message, category, skip_file_prefixes=(str(Path(__file__).parent),))


def listing(items: Iterable[object], *, quote: bool = True, most: int = SHOWN) -> str:
    """Name the first few items and count the rest."""
    items = list(items)
    shown = [repr(item) if quote and isinstance(item, str) else str(item) for item in items[:most]]
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(shown) + rest


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def unknown(kind: str, name: object, known: Iterable[object]) -> str:
    """Say that a name is not known, with the nearest one or else the choices."""
    choices = {str(choice).casefold(): choice for choice in known}
    near = difflib.get_close_matches(str(name).casefold(), choices, n=1, cutoff=0.8)
    hint = f" Did you mean {choices[near[0]]!r}?" if near else ""
    return f"There is no {kind} {name!r}.{hint} Known: {listing(choices.values(), most=20)}."
