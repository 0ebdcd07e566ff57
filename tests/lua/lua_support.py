"""Makes loaders from a few lines of Lua, and watches what they do."""

import os
import threading
import time

import ultar_dataloader as ultar

# All of this is on the first line, so that a body's line numbers are the script's.
_HEAD = (
    'local loader, utix = require("ultar.loader"), require("ultar.utix") '
    'local scandir, shuffle = require("ultar.scandir"), require("ultar.shuffle") '
    "local function add(file, row) for i, key in ipairs(row.keys) do "
    "loader:add_entry(file, key, row.offset + row.offsets[i], row.sizes[i]) end end "
    "local function emit(file, row) add(file, row) loader:finish_row() end "
    "local function say(...) for i = 1, select('#', ...) do "
    "loader:add_entry_bytes(tostring(i), tostring((select(i, ...)))) end loader:finish_row() end "
    "return { init_ctx = function(_, _, config) return config end, row_generator = function(ctx) "
)

WALK = """
    local file = loader:open_file(ctx.shard)
    for row in utix.open(ctx.index or ctx.shard .. ".utix"):iter() do emit(file, row) end
    loader:close_file(file)
"""


def source_of(body):
    """A script whose `row_generator` is `body`, with the config as `ctx`.

    `add(file, row)` adds a row's members, and `emit` also finishes it. `say(...)` makes a row of
    its arguments, as strings.
    """
    return f"{_HEAD}{body}\nend }}"


def loader_of(body, config=None, **options):
    return ultar.DataLoader(source_of(body), config, **options)


def said(body, **config):
    """What each `say` has said, joined by spaces."""
    return [os.fsdecode(b" ".join(row.values())) for row in loader_of(body, config)]


def row_numbers(rows):
    """The numbers of rows from `numbered_members`."""
    return [int(row[".txt"].rstrip(b".").removeprefix(b"row ")) for row in rows]


def script_threads():
    return {thread for thread in threading.enumerate() if thread.name == "ultar-lua"}


def open_files(folder):
    targets = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
    return [target for target in targets if target.startswith(str(folder))]


def eventually(condition):
    """Whether the condition comes true. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + 10
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(0.002)
    return is_met
