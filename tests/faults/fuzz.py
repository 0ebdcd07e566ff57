"""A seeded mutation fuzzer for the parsers that are written in Python.

An input fails if anything but an `UltarError` comes of it, if it hangs, or if it takes more than
a fixed amount of memory. `--seed S --count 1` runs one input again.
"""

import argparse
import faulthandler
import itertools
import logging
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))

from fuzz_targets import TARGETS

HANG_SECONDS = 30
SPARE_BYTES = 512 << 20
FAILURES_MAX = 10


class Hang(BaseException):
    """No handler of errors in the code under test may swallow it."""


def raise_hang(*_):
    raise Hang


def cap_memory():
    data_bytes = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (data_bytes + SPARE_BYTES,) * 2)


def fuzz(target, seeds, *, seconds, note):
    """Return the count of failures. `note` has the current seed, in case the process dies."""
    tried = accepted = 0
    failures = set()
    deadline = time.process_time() + seconds
    for seed in seeds:
        if time.process_time() > deadline or len(failures) == FAILURES_MAX:
            break
        note.write_text(str(seed))
        tried += 1
        # Native code that hangs never lets the alarm's handler run.
        faulthandler.dump_traceback_later(2 * HANG_SECONDS, exit=True, file=sys.__stderr__)
        signal.alarm(HANG_SECONDS)
        try:
            accepted += target(random.Random(seed))
        except (Exception, Hang) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (place := (type(error), frame.filename, frame.lineno)) not in failures:
                print(f"seed {seed} fails", flush=True)
                traceback.print_exc(limit=-4)
            failures.add(place)
    signal.alarm(0)
    faulthandler.cancel_dump_traceback_later()
    print(f"{tried} inputs, {accepted} accepted, {len(failures)} kinds of failure", flush=True)
    return len(failures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time (default: 60)")
    parser.add_argument("--seed", type=int, default=0, help="of the first input (default: 0)")
    parser.add_argument("--count", type=int, help="stop after this many inputs")
    arguments = parser.parse_args()
    seeds = itertools.islice(itertools.count(arguments.seed), arguments.count)

    # Syncing to a real disk would take most of the time.
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=memory) as name:
        folder, note = Path(name), Path(name, "seed")
        note.write_text("none")
        if child := os.fork():
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if status not in (0, 3):
                print(f"seed {note.read_text()} fails: the process ended with {status}")
            return int(status != 0)
        try:
            os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
            warnings.simplefilter("ignore")
            logging.disable()
            faulthandler.enable()
            signal.signal(signal.SIGALRM, raise_hang)
            target = TARGETS[arguments.target](folder / "work")
            cap_memory()
            os._exit(3 if fuzz(target, seeds, seconds=arguments.seconds, note=note) else 0)
        finally:
            traceback.print_exc()
            os._exit(1)


if __name__ == "__main__":
    sys.exit(main())
