"""A script runs ahead of its consumer within the budget, and ends when the consumer leaves."""

import itertools
import os
import signal
import subprocess
import sys
import textwrap

import pytest
from lua_support import (
    WALK,
    eventually,
    loader_of,
    open_files,
    row_numbers,
    script_threads,
    source_of,
)

import ultar_dataloader as ultar
from support import write_numbered

FOREVER = f"while true do {WALK} end"


@pytest.fixture
def shard(tmp_path):
    ultar.index(write_numbered(tmp_path, [20], padding=10_000))
    return tmp_path / "0000.tar"


def python_command(code, body, *arguments):
    """The code has `loader`, which runs `body` with the first argument as its shard."""
    prelude = (
        "import os, sys, threading, ultar_dataloader as ultar\n"
        "loader = ultar.DataLoader(sys.argv[1], {'shard': sys.argv[2]})\n"
    )
    return [sys.executable, "-c", prelude + textwrap.dedent(code), source_of(body), *arguments]


def test_a_script_runs_to_its_end_ahead_of_its_consumer(shard, backend):
    others = script_threads()
    rows = iter(loader_of(WALK, {"shard": shard}, io=backend))
    first = next(rows)
    assert eventually(lambda: script_threads() <= others)
    assert row_numbers([first, *rows]) == list(range(20))


@pytest.mark.parametrize(
    "entry",
    ['add_entry(file, "k", i % 20 * 10000, 10000)', 'add_entry_bytes("k", ("x"):rep(10000))'],
)
def test_a_script_is_never_further_ahead_than_its_budget(shard, backend, entry):
    body = f"""
        local file, tally = loader:open_file(ctx.shard), io.open(ctx.tally, "w")
        tally:setvbuf("no")
        for i = 1, 2000 do loader:{entry} loader:finish_row() tally:write(".") end
    """
    tally = shard.with_name("tally")
    rows = iter(loader_of(body, {"shard": shard, "tally": tally}, io=backend, budget_bytes=10**6))
    next(rows)
    assert eventually(lambda: tally.stat().st_size >= 30)
    leads = [tally.stat().st_size - taken for taken, _ in enumerate(rows, 1)]
    assert len(leads) == 1999
    assert max(leads) <= 110


def test_finished_rows_arrive_while_the_script_is_busy(shard, backend):
    # The script makes a row only once the one before has arrived.
    body = """
        local file = loader:open_file(ctx.shard)
        for row in utix.open(ctx.shard .. ".utix"):iter() do
          emit(file, row)
          local deadline = os.time() + 10
          while not os.remove(ctx.receipt) do assert(os.time() < deadline, "held back") end
        end
    """
    receipt, rows = shard.with_name("receipt"), []
    for row in loader_of(body, {"shard": shard, "receipt": receipt}, io=backend):
        rows.append(row)
        receipt.touch()
    assert row_numbers(rows) == list(range(20))


@pytest.mark.parametrize("ending", ["break", "interrupt", "end", "error"])
def test_however_the_loop_ends_the_threads_and_files_are_freed(shard, backend, ending):
    body = {"end": WALK, "error": WALK + "error('last')"}.get(ending, FOREVER)
    descriptors, tasks = set(os.listdir("/proc/self/fd")), set(os.listdir("/proc/self/task"))
    loader, caught = loader_of(body, {"shard": shard}, io=backend), None
    try:
        for _ in loader:
            if ending == "break":
                break
            if ending == "interrupt":
                raise KeyboardInterrupt
    except (KeyboardInterrupt, ultar.ScriptError) as error:
        # Its traceback must keep nothing open.
        caught = error
    assert (caught is None) == (ending in ("break", "end"))
    assert set(os.listdir("/proc/self/fd")) <= descriptors
    assert eventually(lambda: set(os.listdir("/proc/self/task")) <= tasks)


def test_closed_files_are_given_up_while_the_script_runs(shard, backend):
    rows = iter(loader_of(WALK + "while true do say(1) end", {"shard": shard}, io=backend))
    assert row_numbers(next(rows) for _ in range(20)) == list(range(20))

    def is_closed_further_on():
        return list(itertools.islice(rows, 5000)) and str(shard) not in open_files(shard.parent)

    assert eventually(is_closed_further_on)


def test_a_script_that_catches_its_end_can_clean_up(shard):
    body = f'pcall(function() {FOREVER} end) io.open(ctx.note, "w"):close()'
    note = shard.with_name("note")
    assert row_numbers([next(iter(loader_of(body, {"shard": shard, "note": note})))]) == [0]
    assert eventually(note.exists)


@pytest.mark.parametrize(
    ("rest", "thread_count"),
    [("while true do utix.open(ctx.shard .. '.utix') end", 1), ("while true do end", 2)],
    ids=["calling", "compiled_loop"],
)
def test_ctrl_c_ends_the_wait_for_a_script_and_python_exits(shard, rest, thread_count):
    code = """
        import signal
        # A background job starts with SIGINT ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            for count, _ in enumerate(loader, 1):
                if count == 20:
                    print("waiting", flush=True)
        except KeyboardInterrupt:
            files = [os.path.realpath(f"/proc/self/fd/{x}") for x in os.listdir("/proc/self/fd")]
            if sys.argv[3] == "1":
                [x.join(30) for x in threading.enumerate() if x.daemon]
            print(threading.active_count(), [x for x in files if ".tar" in x])
    """
    command = python_command(code, WALK + rest, shard, str(thread_count))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "waiting\n"
            child.send_signal(signal.SIGINT)
            output, _ = child.communicate(timeout=60)
        finally:
            child.kill()
    assert (output, child.returncode) == (f"{thread_count} []\n", 0)


@pytest.mark.parametrize("body", [FOREVER, WALK + "while true do end"], ids=["waiting", "looping"])
def test_python_exits_while_a_script_runs(shard, body):
    command = python_command("rows = iter(loader); print(len(next(rows)))", body, shard)
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.stdout, result.stderr, result.returncode) == ("2\n", "", 0)


def test_a_fork_must_start_the_script_anew_and_its_parent_reads_on(shard):
    code = """
        import signal
        rows = iter(loader)
        next(rows)
        if os.fork() == 0:
            signal.alarm(10)
            try:
                list(rows)
            except ultar.UltarError as error:
                print("fork" in str(error), sum(1 for _ in loader))
            sys.exit()
        print(os.wait()[1], 1 + sum(1 for _ in rows))
    """
    command = python_command(code, f"for _ = 1, 100 do {WALK} end", shard)
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.stdout == "True 2000\n0 2000\n", result.stderr


def test_a_fork_inherits_no_lock_from_a_busy_script(shard):
    code = """
        import itertools, signal
        rows = iter(loader)
        for _ in range(40):
            list(itertools.islice(rows, 300))
            if os.fork() == 0:
                signal.alarm(10)
                os._exit(len(list(ultar.DataLoader(sys.argv[3]))) != 1)
            assert os.wait()[1] == 0
    """
    # Each error passes through the unwinder, which takes a lock.
    body = "while true do for _ = 1, 20 do pcall(error) end say(1) end"
    command = python_command(code, body, shard, source_of("pcall(error) say(1)"))
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
