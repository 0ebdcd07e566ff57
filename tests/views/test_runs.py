"""Deletions and overlays take memory for what they change, and mean what an array would."""

import pickle

import numpy as np
import pytest

import ultar_dataloader as ultar
from support import link_shards, numbered_members, write_numbered, write_tar
from ultar_dataloader.cli import main
from ultar_dataloader.views import runs
from ultar_dataloader.views.runs import Runs


@pytest.mark.parametrize("seed", range(40))
def test_runs_give_what_their_arrays_would(seed, monkeypatch):
    monkeypatch.setattr(runs, "_CHUNK_ROWS", 7)
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 40))
    is_gap = rng.random(count) < [0, 0.1, 0.5, 1][seed % 4]
    gaps, kept = np.flatnonzero(is_gap), np.flatnonzero(~is_gap)
    without = Runs.without(gaps, count)
    assert np.asarray(without).tolist() == without[np.arange(len(kept))].tolist() == kept.tolist()
    places = np.where(is_gap, -1, np.cumsum(~is_gap) - 1)
    assert without.places_of(np.arange(count)).tolist() == places.tolist()

    dense = np.full(count, -1)
    dense[gaps] = rng.permutation(len(gaps)) if seed % 3 else np.arange(len(gaps))
    sparse = Runs.sparse(gaps, dense[gaps], count, "i4")
    assert np.asarray(sparse).tolist() == sparse[np.arange(count)].tolist() == dense.tolist()


def test_one_deletion_among_millions_of_rows_keeps_the_pickle_small(tmp_path):
    seed = write_tar(tmp_path / "seed.tar", numbered_members(range(100, 2100)))
    large, small = link_shards(tmp_path / "large", seed, 1000), tmp_path / "small"
    ultar.index(write_numbered(small, [3]))
    before = ultar.Dataset([large, small])
    assert main(["delete", str(small), "000001"]) == 0
    after = ultar.Dataset([large, small])
    assert "000001" not in after
    assert len(pickle.dumps(after)) < 60_000
    assert [x["__key__"] for x in pickle.loads(pickle.dumps(after))[-2:]] == ["000000", "000002"]
    # States of earlier releases name the dataset by the array of its rows.
    assert after.identity == before.select(np.arange(len(before)) != len(before) - 2).identity
