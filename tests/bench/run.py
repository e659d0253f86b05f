"""Measures Drover beside its peers, interleaved. docs/performance.md has the method."""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

import report
import trials


def main() -> None:
    by_name = {trial.__name__: trial for trial in trials.ALL}
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one short round of the main trials, in under a minute")
    parser.add_argument("--json", action="store_true", help="print every sample and ratio as JSON")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), metavar="N", help="default: 3")
    parser.add_argument("--only", action="append", choices=by_name, help="`limit` runs only if it is named")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="write an SVG chart of jobs a second")
    options = parser.parse_args()

    chosen = [by_name[name] for name in options.only or []] or (trials.QUICK if options.quick else trials.FULL)
    samples: report.Samples = {}
    for round in range(options.rounds or (1 if options.quick else 3)):
        for trial in chosen:
            print(f"round {round + 1}: {trial.__name__}", file=sys.stderr)
            for name, figure in trial(0.25 if options.quick else 1).items():
                samples.setdefault(name, []).append(figure)

    results = report.results(samples)
    print(json.dumps([*map(dataclasses.asdict, results)]) if options.json else report.table(results))
    if options.chart:
        options.chart.write_text(report.chart(samples))


if __name__ == "__main__":
    main()
