"""The paths of a mount, without FUSE."""

import random
import subprocess

import pytest

import ultar_dataloader as ultar
from support import write_tar
from ultar_dataloader.viewer.mount.tree import Leaf, Tree


def walk(folder, parts=()):
    for name, entry in folder.items():
        yield b"/".join((*parts, name)), entry
        if not isinstance(entry, Leaf):
            yield from walk(entry, (*parts, name))


@pytest.mark.parametrize("folders", [["a.txt", "b.x.txt"], ["c.txt"]])
@pytest.mark.parametrize("seed", range(4))
def test_a_path_finds_what_its_folder_lists_however_names_collide(tmp_path, seed, folders):
    draw = random.Random(seed)
    for shard in range(30):
        parents = draw.choices(["a", *folders, "v1.0", "..", ".", ""], k=draw.randrange(3))
        key = "/".join([*parents, draw.choice(["a", "b", "0~a"])])
        fields = draw.sample(["txt", "x.txt", "cls"], 2)
        write_tar(tmp_path / f"{shard:02d}.tar", [(f"{key}.{x}", bytes(shard)) for x in fields])
    view = ultar.Dataset(tmp_path).select(draw.sample(range(30), 25))._view
    listed = dict(walk(Tree(view).entries(range(25))))
    assert sum(isinstance(x, Leaf) for x in listed.values()) == 50
    for path, entry in listed.items():
        found = (tree := Tree(view)).find(path)
        assert (found if isinstance(entry, Leaf) else tree.entries(found)) == entry
        assert tree.find(path + b"/absent") is None


def test_the_folders_on_the_way_to_a_file_are_found_without_listing_them(tmp_path, monkeypatch):
    write_tar(tmp_path / "0.tar", [(f"./v1.0/{i % 7}/x/{i}.txt", b"hi") for i in range(50)])
    monkeypatch.setattr(Tree, "_list", lambda *_: pytest.fail("a folder was listed"))
    tree = Tree(ultar.Dataset(tmp_path)._view)
    assert all(map(tree.find, [b"v1.0", b"v1.0/3", b"v1.0/3/x"]))
    assert tree.find(b"v1.0/3/x/10.txt") == Leaf(10, "txt", 2)


def rows_by_path(folder):
    view = ultar.Dataset(folder)._view
    listed = walk(Tree(view).entries(range(view.row_count)))
    files = {path: entry for path, entry in listed if isinstance(entry, Leaf)}
    assert all(Tree(view).find(path) == entry for path, entry in files.items())
    return {path.decode(): entry.row for path, entry in files.items()}


def test_names_are_those_that_tar_extracts(tmp_path):
    names = ["./cats/1.jpg", "a/./b.txt", "a//c.txt", "/etc/d.txt", ".//./e.txt", "می\u200cرود.txt"]
    write_tar(tmp_path / "data/0.tar", [(name, b"%d" % row) for row, name in enumerate(names)])
    (out := tmp_path / "out").mkdir()
    subprocess.run(["tar", "-xf", tmp_path / "data/0.tar", "-C", out], check=True, timeout=30)
    files = {str(x.relative_to(out)): int(x.read_text()) for x in out.rglob("*") if x.is_file()}
    assert rows_by_path(tmp_path / "data") == files and len(files) == len(names)


def test_spellings_of_one_path_are_told_apart_and_none_leaves_the_mount(tmp_path):
    write_tar(tmp_path / "0.tar", dict.fromkeys(["./a.txt", "a.txt", "./../b.txt"], b""))
    assert rows_by_path(tmp_path) == {"a.txt": 0, "1~a.txt": 1, "2~.%2F..%2Fb.txt": 2}
