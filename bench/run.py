"""Run the benchmarks, and print their tables or write them into the manual.

    python bench/run.py --write          every table of docs/performance.md
    python bench/run.py verbs.program    one table, printed

A table is a generator in this folder, named MODULE.FUNCTION, that yields a dict for each row. The page asks for it
with the line <!-- bench: MODULE.FUNCTION -->. Each runs in a process of its own, under caps on time and memory.
"""

import argparse
import json
import os
import re
import signal
import sys
import time
import warnings
from importlib import import_module
from pathlib import Path

import peers
from common import KEEP_FREED_MEMORY

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
SLOT = re.compile(r"<!-- bench: ([\w.]+) -->\n.*?<!-- end -->", re.DOTALL)
SECONDS_A_TABLE = 1800


def markdown(rows):
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    cells = [[str(row.get(heading, "")) for heading in headings] for row in rows]
    numeric = [all(len(own) < 22 for own in column) for column in zip(*cells, strict=True)]
    rule = ["--:" if place and right else "---" for place, right in enumerate(numeric)]
    return "\n".join(f"| {' | '.join(line)} |" for line in [headings, rule, *cells])


def write(name, table):
    def filled(slot):
        return f"<!-- bench: {name} -->\n\n{table}\n\n<!-- end -->" if slot[1] == name else slot[0]

    PAGE.write_text(SLOT.sub(filled, PAGE.read_text("utf-8")), "utf-8")


def serve(name):
    signal.alarm(SECONDS_A_TABLE)
    warnings.simplefilter("ignore")
    module, function = name.split(".")
    for row in getattr(import_module(module), function)():
        print("=" + json.dumps(row), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", help="by default, all that the page has")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help="replace the page's tables and its chart")
    mode.add_argument("--quick", action="store_true", help="use tiny sizes, to see that the scripts run")
    mode.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.serve)
    flags = {f"BENCH_{flag.upper()}": "1" for flag in ("write", "quick") if getattr(options, flag)}
    failed = []
    for name in options.tables or SLOT.findall(PAGE.read_text("utf-8")):
        began, settings = time.perf_counter(), os.environ | KEEP_FREED_MEMORY | flags
        rows, failure = peers.watched([__file__, "--serve", name], settings, 2 * peers.allowed_bytes())
        print(
            f"\n{name}: {failure or 'done'}, {time.perf_counter() - began:.0f} s\n", markdown(rows), sep="\n"
        )
        sys.stdout.flush()
        if failure:
            failed.append(name)
        elif options.write:
            write(name, markdown(rows))
    return f"These tables failed, and were left as they were: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
