"""A stored state of a worker, which holds that of a script, resumes in every release."""

import json
from pathlib import Path

import pytest

import ultar_dataloader as ultar

SCRIPT = """
local loader = require("ultar.loader")
return {
  init_ctx = function(rank, world_size, config) return tonumber(config.count) end,
  row_generator = function(count)
    for i = 1, count do
      loader:add_entry_bytes("n", tostring(i))
      loader:finish_row()
    end
  end,
}
"""

STATE = json.loads((Path(__file__).parent / "golden_worker_state.json").read_text())


def test_the_script_s_state_resumes():
    loader = ultar.DataLoader(SCRIPT, config={"count": 6})
    loader.load_state_dict(STATE["start"])
    assert loader.state_dict()["position"] == 2
    assert [row["n"] for row in loader] == [b"3", b"4", b"5", b"6"]


def test_the_worker_s_state_resumes():
    adapters = pytest.importorskip("ultar_dataloader.torch")
    adapter = adapters.IterableStream(ultar.DataLoader(SCRIPT, config={"count": 6}))
    adapter.load_state_dict(STATE)
    adapter.load_state_dict(adapter.state_dict())
    assert [row["n"] for row in adapter] == [b"4", b"5", b"6"]
