"""The paths of a mount, without FUSE."""

import random

import pytest

import ultar_dataloader as ultar
from support import write_tar
from ultar_dataloader.viewer.mount.tree import Leaf, Tree


def walk(folder, parts=()):
    for name, entry in folder.items():
        yield b"/".join((*parts, name)), entry
        if not isinstance(entry, Leaf):
            yield from walk(entry, (*parts, name))


@pytest.mark.parametrize("seed", range(5))
def test_a_path_finds_what_its_folder_lists_however_names_collide(tmp_path, seed):
    draw = random.Random(seed)
    for shard in range(30):
        parents = draw.choices(["a", "a.txt", "b.x.txt", "v1.0", ".."], k=draw.randrange(3))
        key = "/".join([*parents, draw.choice(["a", "b", "0~a"])])
        fields = draw.sample(["txt", "x.txt", "cls"], 2)
        write_tar(tmp_path / f"{shard:02d}.tar", [(f"{key}.{x}", bytes(shard)) for x in fields])
    view = ultar.Dataset(tmp_path).select(draw.sample(range(30), 25))._view
    listed = dict(walk(Tree(view).entries(range(25))))
    assert sum(isinstance(x, Leaf) for x in listed.values()) == 50
    for path, entry in listed.items():
        assert Tree(view).find(path) == entry
        assert Tree(view).find(path + b"/absent") is None
