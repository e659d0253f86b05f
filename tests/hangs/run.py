"""Scores Drover on real programs that hang, or only look as if they did. docs/hang-corpus.md has the method.
Exits 1 if it gets a case wrong that is not a known miss."""

import argparse
import sys
import tempfile
from pathlib import Path

import cases
from trial import DEFAULT_WINDOW, SHORT_WINDOW, Trial

from harness import Sandbox  # Importing `trial` has put its folder on the path.

# Evidence may extend a window to 12 times its length.
SHORT_LIMIT = 15 * SHORT_WINDOW
# At the default window a hang must be found on time. This allows for the program's start.
DEFAULT_LIMIT = 1.15 * DEFAULT_WINDOW


def run(chosen, window, limit):
    with tempfile.TemporaryDirectory(prefix="dr", dir="/tmp") as folder:
        sandbox = Sandbox(Path(folder).resolve())
        with sandbox.on_exit:
            return Trial(sandbox, window, limit).run(chosen)


def print_table(*rows):
    print("\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
                    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])), end="\n\n")


def verdict(outcome, if_right):
    if not (fault := outcome.fault()):
        return if_right
    return f"**{fault}**" + (f". {outcome.case.miss}" if outcome.case.miss else "")


def print_scores(outcomes):
    hung = [each for each in outcomes if each.case.hung]
    healthy = [each for each in outcomes if not each.case.hung]
    found = [each for each in hung if each.stuck_after and not each.revived]
    print_table(["Hangs found", "Of those, explained", "False alarms"],
                [f"{len(found)} of {len(hung)}", f"{sum(not each.lacks for each in found)} of {len(found)}",
                 f"{sum(bool(each.stuck_after) for each in healthy)} of {len(healthy)}"])
    if hung:
        print_table(["Hang", "What happens", "STUCK after", "Result"], *(
            [each.case.name, each.case.what, f"{each.stuck_after:.1f} s" if each.stuck_after else "",
             verdict(each, "explained")] for each in hung))
    if healthy:
        print_table(["Healthy job", "What happens", "Result"],
                    *([each.case.name, each.case.what, verdict(each, "no alarm")] for each in healthy))


def main():
    parser = argparse.ArgumentParser(prog="./dev hangs", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help="default: all")
    parser.add_argument("--default-window", action="store_true",
                        help="run curl's and the runtimes' hangs at the default 5 minutes, which takes 11")
    parser.add_argument("--verbose", action="store_true", help="print every diagnosis, and not only the wrong ones")
    options = parser.parse_args()
    if unknown := set(options.names) - {case.name for case in cases.ALL}:
        parser.error(f"there is no case {', '.join(sorted(unknown))}")
    chosen = [case for case in cases.ALL if case.name in options.names] or [
        case for case in cases.ALL if case.default_window or not options.default_window]
    if missing := {program for case in chosen for program in case.missing_programs()}:
        parser.error(f"these programs are not installed: {', '.join(sorted(missing))}")

    if options.default_window:
        outcomes = run(chosen, DEFAULT_WINDOW, DEFAULT_LIMIT)
    else:
        # The costly cases come second, so that they do not slow the others down.
        groups = ([case for case in chosen if case.costly == costly] for costly in (False, True))
        outcomes = [outcome for group in groups if group for outcome in run(group, SHORT_WINDOW, SHORT_LIMIT)]
    outcomes.sort(key=lambda outcome: chosen.index(outcome.case))

    # Standard output is for the tables alone.
    for outcome in outcomes:
        if outcome.why and (options.verbose or outcome.fault()):
            lacks = "".join(f"It lacks {each}\n" for each in outcome.lacks)
            print(f"== {outcome.case.name}: {outcome.fault() or 'right'}\n{lacks}{outcome.why}", file=sys.stderr)
    print_scores(outcomes)
    return any(outcome.fault() and not outcome.case.miss for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
