"""Run the named benchmarks, or all of them, and print the table of docs/performance.md."""

import os
import secrets
import shutil
import sys

import batch
import interactive
from harness import WORK, Engine, Machine

BENCHMARKS = {
    each.__name__: each
    for each in (
        interactive.shells,
        interactive.listing,
        interactive.copying,
        interactive.idle,
        batch.run,
        batch.queue,
        batch.handover,
        batch.snapshot,
    )
}


def main(names):
    if not BENCHMARKS.keys() >= set(names):
        sys.exit(f"The benchmarks are: {', '.join(BENCHMARKS)}.")
    engine, held = Engine(WORK / "bench"), []
    print(
        "| Work | cosmicac | Peer | Peer's figure | Ratio | Must be |", "|---" * 6 + "|", sep="\n"
    )
    try:
        for name in names or BENCHMARKS:
            machine = Machine(engine, WORK / "machines" / secrets.token_hex(4))
            os.environ.clear()
            os.environ.update(machine.env)
            os.chdir(machine.cwd)
            try:
                machine.run("jobs", "list")
                for row in BENCHMARKS[name](machine):
                    print(row, flush=True)
                    held.append(row.holds)
            finally:
                machine.close()
                os.chdir(WORK)
                shutil.rmtree(machine.root)
    finally:
        os.environ["PATH"] += ":/usr/sbin:/sbin"
        engine.rig("down")
    sys.exit(not all(held))


main(sys.argv[1:])
