"""How a baseline varies along a clock."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from bayes_ms import limits
from bayes_ms.errors import ModelError
from bayes_ms.spec.priors import Prior
from bayes_ms.spec.sharing import PLAIN, Sharing, check_sharing


@dataclass(frozen=True)
class Piecewise:
    """An intensity that is constant on each piece (a, b] of a clock.

    Parameters
    ----------
    clock
        "time", "duration", or one declared in the reader's `clocks=`.
    cuts
        The interior cut points. By default they are chosen from the events.
    pieces
        How many pieces to make at quantiles of the event times, in place of `cuts`.
    smooth
        Whether the log rates follow a random walk, or are independent.
    by
        Which transitions share the baseline, as for `Effect`, but not "pooled".
    proportional
        Whether transitions that share it do so at different levels.
    strata
        A column, each of whose values has a baseline of its own.
    prior
        For the mean log rate over the pieces; or for each piece's, if they are independent. A
        distribution that is positive by nature, such as Gamma, is for the rate itself. One
        `Prior`, or a dict by group.
    smoothing
        The prior of the standard deviation of a typical step of the random walk.
    ratio_prior
        With `proportional`, the prior of each transition's log ratio to the first of its group.
        One `Prior`, or a dict by transition.
    span
        Where the first piece begins and the last ends, as the random walk measures their widths.
        By default the range of the data.
    """

    clock: str = "time"
    _: KW_ONLY
    cuts: Sequence[float] | None = None
    pieces: int | None = None
    smooth: bool = True
    by: Sharing = "transition"
    proportional: bool = False
    strata: str | None = None
    prior: Prior | Mapping[str, Prior] | None = None
    smoothing: Prior | Mapping[str, Prior] | None = None
    ratio_prior: Prior | Mapping[str, Prior] | None = None
    span: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        check_sharing(self.by, PLAIN)
        if not isinstance(self.clock, str):
            raise ModelError("The first argument is the clock's name. Give cut points as cuts=.")
        if self.cuts is not None and self.pieces is not None:
            raise ModelError("Give cuts= or pieces=, not both.")
        if self.cuts is not None:
            object.__setattr__(self, "cuts", _checked_cuts(self.cuts))
        if self.pieces is not None:
            if self.pieces < 1 or self.pieces != int(self.pieces):
                raise ModelError(f"pieces must be a whole number from 1, not {self.pieces!r}.")
            limits.check_size("cuts", self.pieces - 1, limits.CUTS, "Use fewer pieces.")
        if self.proportional and self.by == "transition":
            raise ModelError("proportional=True needs transitions that share a shape. Set by=.")
        if self.ratio_prior is not None and not self.proportional:
            raise ModelError("ratio_prior= belongs to baselines with proportional=True.")
        if self.smoothing is not None and not self.smooth:
            raise ModelError("smoothing= has no use with smooth=False.")


def _checked_cuts(given: Sequence[float]) -> tuple[float, ...]:
    if np.isscalar(given):
        raise ModelError(f"cuts is a list of times. For a number of pieces, use pieces={given!r}.")
    limits.check_size("cuts", len(given), limits.CUTS, "Use fewer; smoothing makes more needless.")
    cuts = np.asarray(given)
    if (
        cuts.ndim != 1
        or cuts.dtype.kind not in "iuf"
        or not (np.diff(cuts.astype(float)) > 0).all()
    ):
        raise ModelError(f"cuts must be numbers in increasing order, without repeats: {given!r}.")
    if np.isnan(cuts).any():
        raise ModelError("cuts holds a missing value.")
    return tuple(cuts[np.isfinite(cuts)].astype(float).tolist())
