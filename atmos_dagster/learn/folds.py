"""Cross-validation in blocks of time or by group. Shuffled folds would leak, as neighbouring rows are alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.model_selection import GroupKFold


@dataclass(frozen=True)
class Folds:
    """Two masks of shape (folds, rows). A row in neither lies in the gap around the held-out block."""

    train: np.ndarray
    held_out: np.ndarray

    @classmethod
    def in_blocks(cls, times: np.ndarray, count: int, gap: np.timedelta64 | float) -> Self:
        """Blocks of equally many rows, in order of `times`; training rows lie more than `gap` from their block."""
        blocks = np.array_split(np.sort(times), count)
        held_out = np.array([(times >= block[0]) & (times <= block[-1]) for block in blocks])
        train = np.array([(times < block[0] - gap) | (times > block[-1] + gap) for block in blocks])
        return cls(train, held_out)

    @classmethod
    def by_group(cls, groups: np.ndarray, count: int) -> Self:
        """Folds of about equal size that never split a group."""
        held_out = np.zeros((min(count, len(np.unique(groups))), len(groups)), bool)
        for mask, (_, rows) in zip(held_out, GroupKFold(len(held_out)).split(groups, groups=groups), strict=True):
            mask[rows] = True
        return cls(~held_out, held_out)

    @classmethod
    def last_fifth(cls, rows: int) -> Self:
        return cls.in_blocks(np.arange(rows), 5, 0).last()

    def last(self) -> Self:
        return type(self)(self.train[-1:], self.held_out[-1:])

    def __len__(self) -> int:
        return len(self.train)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return zip(self.train, self.held_out, strict=True)
