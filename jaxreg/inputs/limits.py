"""Refuses, before any work, a table that no ordinary machine could fill."""

MOST_CELLS = 2**31


def refuse_huge(table: str, cells: int, remedy: str) -> None:
    if cells > MOST_CELLS:
        raise ValueError(
            f"{table} would hold {cells:,} numbers, and the limit is {MOST_CELLS:,}: {remedy}"
        )
