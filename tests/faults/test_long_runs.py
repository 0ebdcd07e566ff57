"""Memory, threads and descriptors stay flat, however long a process reads."""

import json

import pytest
from fault_support import output_of, python

SETTING = """
    import ctypes, gc, itertools, json, time
    data, io, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
    rows = ultar.Dataset(data, io=io)
    endless = rows.stream(shuffle=True, epochs=None, budget_bytes=1 << 20)
    script = '''
        local loader = require("ultar.loader")
        return { init_ctx = function(_, _, config) return config end, row_generator = function(ctx)
          local file = loader:open_file(ctx.path)
          while true do loader:add_entry(file, "k", 0, 100) loader:finish_row() end
        end }
    '''

    def epoch(n):
        assert sum(1 for _ in itertools.islice(endless, len(rows))) == len(rows)

    def loader(n):
        if n % 50 == 0:
            config = {"path": f"{data}/0000.tar"}
            next(iter(ultar.DataLoader(script, config, io=io, budget_bytes=10_000)))
        elif n % 10 == 1:
            ultar.Dataset(f"{data}/0000.tar", io=io)[1]
        else:
            next(rows.stream(start=n % 500, limit=2))

    def usage_after(turns):
        for n in turns:
            globals()[sys.argv[4]](n)
        endless.close()
        # Memory that malloc keeps for later is no leak.
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        with open("/proc/self/statm") as file:
            resident_bytes = int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")
        names = [open(f"/proc/self/task/{x}/comm").read() for x in os.listdir("/proc/self/task")]
        # The kernel ends io_uring's workers in its own time.
        threads = [name for name in names if not name.startswith("iou-")]
        return resident_bytes, len(threads), len(os.listdir("/proc/self/fd"))

    print(json.dumps([usage_after(range(count // 5)), usage_after(range(count // 5, count))]))
"""


@pytest.mark.parametrize(
    ("work", "io", "count"),
    [
        ("epoch", "auto", 200),
        ("epoch", "threads", 200),
        ("loader", "auto", 10_000),
        ("loader", "threads", 1000),
    ],
)
def test_usage_is_flat(data, work, io, count):
    early, late = json.loads(output_of(python(SETTING, data, io, count, work)))
    assert late[0] - early[0] < 2 << 20
    # A thread that has been joined may show for a moment longer.
    assert late[1] <= early[1] + 2
    assert late[2] <= early[2]
