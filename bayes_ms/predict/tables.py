"""Tables that keep the user's order of states and times."""

import pandas as pd


def in_own_order(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its index levels coded as they appear, so that `.loc` finds it sorted."""
    index = table.index
    codes, levels = zip(
        *(pd.factorize(index.get_level_values(i)) for i in range(index.nlevels)), strict=True
    )
    return table.set_axis(pd.MultiIndex(list(levels), list(codes), names=index.names))
