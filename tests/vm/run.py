"""Runs a Bash script as root in a throwaway VM, in this folder and with build/bin in PATH. Prints its
output when it has ended, and exits with its status, or with 125 if the VM failed or the time ran out.

  ./dev vm 'nfs-up; stat -f /mnt/nfs'
  ./dev vm --systemd 'systemd-run --wait --pipe cat /proc/self/cgroup'
"""

import argparse
import shlex
import sys
from pathlib import Path

from machine import BUILD, PATIENCE, Machine, MachineError


def main():
    parser = argparse.ArgumentParser(prog="./dev vm", description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--systemd", action="store_true", help="boot with systemd as the first process")
    parser.add_argument("--timeout", type=float, default=PATIENCE, metavar="SECONDS", help="default: %(default)g")
    parser.add_argument("script")
    options = parser.parse_args()
    try:
        with Machine(systemd=options.systemd) as machine:
            result = machine.run(f"PATH={shlex.quote(str(BUILD / 'bin'))}:$PATH\n{options.script}", status=None,
                                 cwd=Path.cwd(), timeout=options.timeout)
    except MachineError as error:
        print(f"vm: {error}", file=sys.stderr)
        return 125
    sys.stdout.write(result.stdout)
    sys.stderr.write(result.stderr)
    return result.returncode


if __name__ == "__main__":
    sys.exit(main())
