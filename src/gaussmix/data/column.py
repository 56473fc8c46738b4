"""What is known of one column of a model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gaussmix.data.levels import Level


@dataclass(frozen=True)
class Column:
    name: str
    kind: str = "continuous"
    levels: tuple[Level, ...] = ()
    map: Any = None
