"""``gaussmix learn``"""

import sys
import warnings

import gaussmix as gx
from gaussmix.cli.columns import assignments, listed, single
from gaussmix.cli.console import in_flags, say, voice
from gaussmix.cli.flags import Flags
from gaussmix.cli.show import print_learned, with_notes
from gaussmix.files import Dialect, open_table
from gaussmix.learning.sampling import TableRequest


def main(flags: Flags) -> None:
    flags.check_model_outputs()
    if flags.report is not None and flags.reads_pipe:
        raise ValueError("--report reads the rows twice. Save the pipe to a file.")
    dialect, spared = Dialect(**flags.reading), ",".join(flags.exclude + flags.kinds).split(",")
    dialect.on_width = TableRequest(flags.columns or None, spared, {}, None).check_width
    with open_table(flags.files, dialect) as table, warnings.catch_warnings():
        warnings.simplefilter("ignore", gx.InputWarning)  # they are the model's notes too
        names = table.names()
        model = gx.learn(
            table,
            target=listed(flags.targets, names) or None,
            columns=listed(flags.columns, names) or None,
            exclude=listed(flags.exclude, names),
            kinds={names[j]: kind for j, kind in assignments(flags.kinds, names, "--kind", "categorical")},
            sample_weight=single(flags.weight_column, names, "--weight-column"),
            effort=flags.effort,
            seed=flags.seed,
            threads=flags.threads,
            progress=sys.stderr.isatty(),
        )
    worded = with_notes(model, map(in_flags, model.notes))
    if flags.output is not None:
        worded.save(flags.output)
    if flags.report is not None:
        from gaussmix.learning.report import write_learned

        with flags.open_table() as table:
            write_learned(model, flags.report, table, voice())
        say(f"Wrote the report to {flags.report}.")
    print_learned(worded, flags.as_json)
    say(f"Saved the model to {flags.output}." if flags.output else "To keep the model, add -o model.json.")
