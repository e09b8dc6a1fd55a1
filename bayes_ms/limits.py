"""Sizes past which a request is refused before any work is done."""

STATES = 500
CUTS = 500
PARAMETERS = 10_000
TEXT_LEVELS = 50
ARRAY_BYTES = 8 * 2**30


def check_size(what: str, size: int, limit: int, remedy: str) -> None:
    if size > limit:
        raise ValueError(f"{size:,} {what} is past the limit of {limit:,}. {remedy}")


def check_memory(what: str, n_floats: int, remedy: str) -> None:
    if 8 * n_floats > ARRAY_BYTES:
        raise ValueError(
            f"{what} would take {8 * n_floats / 2**30:,.0f} GiB, past the limit of "
            f"{ARRAY_BYTES // 2**30} GiB. {remedy}"
        )
