"""``gaussmix sample``"""

from typing import Any

import numpy as np
import pyarrow as pa

import gaussmix as gx
from gaussmix.cli.columns import columns_of, given_values, is_learned, names_of
from gaussmix.cli.console import counting_rows
from gaussmix.cli.flags import Flags
from gaussmix.cli.rows import unpacked
from gaussmix.models.mixture import as_mixture

_MOST_NUMBERS = 10**10
_BATCH_NUMBERS = 1 << 20


def main(flags: Flags) -> None:
    output, n_rows = flags.writing(flags.output), flags.n_rows
    model: Any = as_mixture(gx.load(flags.model_path))
    columns, learned = columns_of(model), is_learned(model)
    if flags.labels and learned:
        raise ValueError("A learned model has no clusters. Leave --labels out, or use gaussmix fit.")
    if n_rows * len(columns) > _MOST_NUMBERS:
        raise ValueError(
            f"{n_rows:,} rows is too many: a run draws at most {_MOST_NUMBERS // len(columns):,} from this model. "
            "Lower -n, or run several times with different seeds."
        )
    if values := given_values(flags.given, model):
        model = model.condition(values)
    rng, step = np.random.default_rng(flags.seed), max(_BATCH_NUMBERS // len(columns), 1)
    with output as writer, counting_rows("drawing", n_rows, shown=not writer.on_terminal) as on_rows:
        writer.expect(n_rows)
        for done in range(0, max(n_rows, 1), step):
            n = min(step, n_rows - done)
            if learned:
                drawn, clusters = model.sample(n, seed=rng, gaps=flags.gaps, frame="arrow"), None
            else:
                drawn, clusters = model.sample(n, seed=rng, return_labels=True)
            free = iter(unpacked(drawn))
            cells = [pa.repeat(values[j], n) if j in values else next(free) for j in range(len(columns))]
            writer.write(names_of(columns), cells, [("cluster", clusters)] * flags.labels)
            on_rows(done + n)
