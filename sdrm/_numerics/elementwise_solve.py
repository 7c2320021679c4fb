"""Small linear systems whose entries are arrays: one independent system per element."""

import functools
import operator
from collections.abc import Sequence

from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.operations import nan_if_singular

# Cramer's rule fuses into elementwise code but its cost doubles with each row.
_LARGEST_BY_CRAMER = 4


def solve_elementwise(matrix: Sequence[Sequence[Array]], rhs: Sequence[Array]) -> tuple[Array, ...]:
    """The x with Σ_j matrix[i][j] x[j] = rhs[i]. It is linear in `rhs`, so it transposes."""
    size = len(rhs)
    if size > _LARGEST_BY_CRAMER:
        stacked = xp.stack([xp.stack(row, -1) for row in matrix], -2)
        solution = xp.linalg.solve(nan_if_singular(stacked), xp.stack(rhs, -1)[..., None])
        return tuple(solution[..., index, 0] for index in range(size))

    @functools.cache
    def minor(rows: tuple[int, ...], columns: tuple[int, ...]) -> Array:
        if not rows:
            return xp.ones_like(matrix[0][0])
        if len(rows) == 1:
            return matrix[rows[0]][columns[0]]
        return _alternating_sum(
            [
                matrix[rows[0]][column] * minor(rows[1:], _without(columns, column))
                for column in columns
            ]
        )

    every = tuple(range(size))
    determinant = minor(every, every)
    return tuple(
        _alternating_sum([minor(_without(every, i), _without(every, j)) * rhs[i] for i in every])
        / (-determinant if j % 2 else determinant)
        for j in every
    )


def _without(indices: tuple[int, ...], index: int) -> tuple[int, ...]:
    return tuple(other for other in indices if other != index)


def _alternating_sum(terms: list[Array]) -> Array:
    return functools.reduce(operator.add, [-t if i % 2 else t for i, t in enumerate(terms)])
