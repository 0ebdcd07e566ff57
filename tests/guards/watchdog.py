"""Kills the process that has started it, with all its descendants, when that is stuck.

Each line of input has the seconds within which the next must come, and what runs until then.
This is a process of its own, since a stuck one may run neither handlers nor threads.
"""

import os
import queue
import signal
import sys
import threading
import time

from processes import descendants, print_tree, send


def read_into(lines):
    for line in sys.stdin:
        lines.put(line)
    lines.put("")


def main():
    watched, lines = os.getppid(), queue.SimpleQueue()
    seconds, task = None, "its start"
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: print(f"pytest {watched} was at {task}", flush=True))
    threading.Thread(target=read_into, args=[lines], daemon=True).start()
    try:
        while line := lines.get(timeout=seconds):
            limit, task = line.rstrip("\n").split(" ", 1)
            seconds = float(limit) or None
    except queue.Empty:
        if os.getppid() == watched:
            print(f"\npytest {watched} is killed after {seconds:g} s at {task}", flush=True)
            print_tree(watched)
            send(signal.SIGUSR2, [watched])
            time.sleep(1)
            send(signal.SIGKILL, [*descendants(watched).keys() - {os.getpid()}, watched])
    os._exit(0)


if __name__ == "__main__":
    main()
