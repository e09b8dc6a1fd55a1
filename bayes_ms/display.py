"""One printer for the text and notebook forms of data, models and results."""

import html
import textwrap
from collections.abc import Sequence

import pandas as pd

type Block = str | pd.DataFrame
type Section = tuple[str, Sequence[Block]]

WIDTH = 100


def number(value: float) -> str:
    """Four significant digits, but never at the cost of the whole part or a date's decimals."""
    if 1e3 <= abs(value) < 1e9:
        return f"{value:.2f}".rstrip("0").rstrip(".")
    return f"{value + 0.0:.4g}"


def in_order(table: pd.DataFrame) -> pd.DataFrame:
    """With its index's levels in order of appearance, so that `.loc` finds the rows sorted."""
    index = table.index
    if not isinstance(index, pd.MultiIndex):
        return table
    levels = (index.get_level_values(i) for i in range(index.nlevels))
    codes, values = zip(*(own.factorize() for own in levels), strict=True)
    return table.set_axis(pd.MultiIndex(values, codes, names=index.names))


class Printable:
    """Gives `print` and notebook forms to a class that lists its sections."""

    def _sections(self) -> list[Section]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(
            "\n".join([title, *(textwrap.indent(_text(block), "  ") for block in blocks)])
            for title, blocks in self._sections()
            if len(blocks)
        )

    def _repr_html_(self) -> str:
        body = "".join(
            f"<p><strong>{html.escape(title)}</strong></p>" + "".join(map(_html, blocks))
            for title, blocks in self._sections()
            if len(blocks)
        )
        # The classes stop notebooks from reading `$` in a label as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _text(block: Block) -> str:
    if isinstance(block, str):
        return textwrap.fill(block, WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    lines = block.to_string(float_format=number).splitlines()
    return "\n".join(line.rstrip() for line in lines)


def _html(block: Block) -> str:
    if isinstance(block, str):
        return f"<p>{html.escape(block)}</p>"
    return block.to_html(float_format=number, border=0)
