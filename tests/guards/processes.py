"""Lists, prints and signals the descendants of a process, even those stuck in the kernel."""

import contextlib
import os
import threading
from pathlib import Path


def _read(path):
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def _status(folder):
    """A name, and the fields of proc_pid_stat(5) from the state on."""
    head, _, rest = _read(f"{folder}/stat").rpartition(")")
    return head.partition("(")[2], rest.split()


def descendants(root):
    """Their depths by their ids, each after its parent."""
    children = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        if fields := _status(f"/proc/{pid}")[1]:
            children.setdefault(int(fields[1]), []).append(int(pid))

    def below(parent, depth):
        for pid in children.pop(parent, []):
            yield pid, depth
            yield from below(pid, depth + 1)

    return dict(below(root, 1))


def print_tree(root):
    """`ps` would wait for ever for the command line of a process whose memory is locked."""
    depths, ticks = {root: 0} | descendants(root), os.sysconf("SC_CLK_TCK")
    lines = ["    PID STATES OF THREADS   USER S SYSTEM S WAITS IN                 NAME"]
    for pid, depth in depths.items():
        name, fields = _status(f"/proc/{pid}")
        with contextlib.suppress(OSError, IndexError):
            states = "".join(sorted(_status(x)[1][0] for x in Path(f"/proc/{pid}/task").iterdir()))
            times = f"{int(fields[11]) // ticks:8} {int(fields[12]) // ticks:8}"
            place = _read(f"/proc/{pid}/wchan")
            lines.append(f"{pid:7} {states:17.17} {times} {place:24} {'  ' * depth}{name}")
    print(*lines, sep="\n", flush=True)

    def print_commands():
        for pid in depths:
            words = _read(f"/proc/{pid}/cmdline").replace("\0", " ").split()
            print(f"{pid:7} {' '.join(words):.200}", flush=True)

    thread = threading.Thread(target=print_commands, daemon=True)
    thread.start()
    thread.join(3)


def send(number, pids):
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)
