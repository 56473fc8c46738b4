"""Results as JSON."""

import json
import math
from typing import Any


def as_json(result: object) -> str:
    return json.dumps(finite(result), default=str)


def finite(value: Any) -> Any:
    """JSON has no NaN and no infinity, so they become null."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
