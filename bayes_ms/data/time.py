"""Units of time, and the one tolerance within which two times are equal."""

import numpy as np

from bayes_ms.errors import DataError, unknown

RELATIVE_TOLERANCE = 1e-10
EPOCH_YEAR = 1970

_DAY = 86_400.0
SECONDS = {
    "seconds": 1.0,
    "minutes": 60.0,
    "hours": 3_600.0,
    "days": _DAY,
    "weeks": 7 * _DAY,
    "months": 365.25 / 12 * _DAY,
    "years": 365.25 * _DAY,
}


def unit_name(unit: str | None) -> str | None:
    """The unit's standard spelling."""
    if unit is None:
        return None
    name = unit.strip().lower().removesuffix("s") + "s"
    if name not in SECONDS:
        raise DataError(unknown("unit", unit, SECONDS))
    return name


def convert[T: (float, np.ndarray)](times: T, unit: str, target: str) -> T:
    """Convert with a single rounding where one unit is a whole multiple of the other."""
    if SECONDS[unit] < SECONDS[target]:
        return times / (SECONDS[target] / SECONDS[unit])
    return times * (SECONDS[unit] / SECONDS[target])


def decimal_years(seconds: np.ndarray) -> np.ndarray:
    """Dates on a scale of years that all have 365.25 days, so that time passes evenly."""
    return EPOCH_YEAR + seconds / SECONDS["years"]


def tolerance(*times: np.ndarray) -> float:
    """The gap below which two of these times are one. A quantile, so outliers cannot widen it."""
    sizes = np.abs(np.concatenate(times))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return RELATIVE_TOLERANCE * float(np.quantile(sizes, 0.9)) if len(sizes) else 0.0


def snap(times: np.ndarray, fixed: np.ndarray, within: float) -> np.ndarray:
    """Move each time onto one of `fixed`, if only rounding lies between them."""
    fixed = np.append(np.unique(fixed), np.inf)
    nearest = fixed[np.searchsorted(fixed, times - within)]
    return np.where(nearest <= times + within, nearest, times)


def merge_near_ties(*times: np.ndarray, within: float | None = None) -> list[np.ndarray]:
    """Replace times that differ only by rounding with the least of them."""
    within = tolerance(*times) if within is None else within
    joined = np.concatenate(times)
    joined[np.abs(joined) <= within] = 0.0
    ordered = np.sort(joined[np.isfinite(joined)])
    gaps = np.diff(ordered)
    if (near := (gaps > 0) & (gaps <= within)).any():
        least = ordered[np.append(True, gaps > within)]
        moved = np.isin(joined, ordered[1:][near])
        joined[moved] = least[np.searchsorted(least, joined[moved], side="right") - 1]
    return np.split(joined, np.cumsum([len(array) for array in times[:-1]], dtype=int))
