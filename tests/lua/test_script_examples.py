"""The scripts in examples/lua do what they say."""

import json

import pytest
from lua_support import row_numbers

import ultar_dataloader as ultar
from support import REPOSITORY, numbers_of, text_of, write_numbered, write_tar

pytestmark = pytest.mark.filterwarnings("ignore:.*has no rows:ultar_dataloader.UltarWarning")

SPLITS = [(0, 1), (0, 3), (2, 3), (39, 40)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_numbered(tmp_path_factory.mktemp("examples"), [0, 7, 0, 1, 20, 0])
    ultar.index(folder)
    return folder


def run(name, rank=0, world_size=1, **config):
    path = REPOSITORY / "examples" / "lua" / f"{name}.lua"
    return row_numbers(ultar.DataLoader.from_file(path, config, rank, world_size))


def test_read_shard_gives_every_row_wherever_the_index_is(folder, tmp_path):
    shard = folder / "0001.tar"
    (report,) = ultar.index(shard, out_dir=tmp_path)
    assert run("read_shard", 1, 2, tar_path=shard) == list(range(7))
    assert run("read_shard", tar_path=shard, idx_path=report["index"]) == list(range(7))


@pytest.mark.parametrize(("rank", "world_size"), SPLITS)
def test_split_by_rank_deals_the_rows_out(folder, rank, world_size):
    assert run("split_by_rank", rank, world_size, folder=folder) == [*range(rank, 28, world_size)]


@pytest.mark.parametrize("seed", [0, 2**53])
@pytest.mark.parametrize("epoch", [0, 1])
@pytest.mark.parametrize(("rank", "world_size"), SPLITS)
def test_shuffle_gives_the_order_of_a_stream(folder, rank, world_size, epoch, seed):
    options = {"shuffle": True, "seed": seed, "uneven": "keep"}
    dataset = ultar.Dataset(folder)
    order = numbers_of(dataset.stream(epochs=2, **options))[28 * epoch :][:28]
    found = run("shuffle", rank, world_size, folder=folder, seed=seed, epoch=epoch)
    assert found == order[rank::world_size]
    if epoch == 0:
        assert found == numbers_of(dataset.stream(rank=rank, world_size=world_size, **options))


def test_filter_by_metadata_deals_out_the_wide_rows(tmp_path):
    members = []
    for number, width in enumerate([10, 640, None, 512, 511.5, "wide", 2**60, 800]):
        members.append((f"{number}.txt", text_of(number)))
        members.append((f"{number}.json", json.dumps({"width": width}).encode()))
    ultar.index(write_tar(tmp_path / "a.tar", members), meta_rule=".json:.width")
    shares = [run("filter_by_metadata", r, 2, folder=tmp_path, min_width=512) for r in range(2)]
    assert shares == [[1, 6], [3, 7]]


def test_filter_by_metadata_says_how_to_get_the_widths(folder):
    with pytest.raises(ultar.ScriptError, match="--meta-rule"):
        run("filter_by_metadata", folder=folder, min_width=1)
