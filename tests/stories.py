"""Folders of documents as they stand after each change of a few stories.

Document n has the tokens 8n, 8n + 1 and so on. A row's *mark* is its first token, so it is the same
at every version, and for a window too.
"""

import functools
import random
import shutil

import numpy as np

import ultar_dataloader as ultar
from support import write_tar
from versions_support import overlay, run

WINDOW_TOKENS = 2
"""It divides the length of every document, so a window is there for as long as its document."""

CHANGES = [
    [["delete"], ["delete", "add"], ["overlay", "delete"]],
    [["add"], ["delete", "purge"], ["delete"]],
    [["overlay"], ["remove shard", "delete"], ["delete", "purge"]],
]


def mark_of(tokens):
    return int(np.frombuffer(tokens, "u2")[0])


def marks_of(dataset):
    return [mark_of(sample["tok"]) for sample in dataset]


def key_of(number):
    return f"{number:06d}"


def write_documents(path, numbers):
    members = []
    for n in numbers:
        tokens = 8 * n + np.arange(WINDOW_TOKENS * (1 + n % 3), dtype="u2")
        members += [(f"{key_of(n)}.tok", tokens.astype("u2").tobytes())]
        members += [(f"{key_of(n)}.txt", b"text")] * (n % 7 > 0)
    write_tar(path, members)


class Folder:
    """Shards in `data`, and beside them what the recipes need."""

    def __init__(self, path, numbers):
        self.path, self.numbers = path, sorted(numbers)
        self.first = self.numbers[0] // 1000 * 1000

    def __repr__(self):
        return self.path.name

    @classmethod
    def written(cls, path, numbers):
        for i, own in enumerate(np.array_split(numbers, 4)):
            write_documents(path / f"data/{i}.tar", own.tolist())
        labelled = [key_of(n) for n in range(numbers[0], numbers[0] + 200) if n % 5]
        (path / "table.csv").write_text("key,label\n" + "".join(f"{x},1\n" for x in labelled))
        write_tar(path / "labels/0.tar", [(f"{x}.label", b"1") for x in reversed(labelled)])
        run("commit", path / "data")
        return cls(path, numbers)

    def changed(self, changes, chance):
        path = self.path.with_name(self.path.name + "+")
        data, numbers = shutil.copytree(self.path, path) / "data", set(self.numbers)
        for change in changes:
            if change == "delete":
                numbers -= (gone := set(chance.sample(sorted(numbers), 4)))
                run("delete", data, *map(key_of, gone))
            elif change == "overlay":
                overlay(data, f"key,cls\n{key_of(min(numbers))},7\n")
            elif change == "add":
                numbers |= set(new := range(max(self.numbers) + 10, max(self.numbers) + 16))
                write_documents(data / f"1-{new[0]}.tar", new)
            elif change == "remove shard":
                numbers -= {mark // 8 for mark in marks_of(ultar.Dataset(data / "2.tar"))}
                (data / "2.tar").unlink()
            if change in ("add", "remove shard", "purge"):
                run("purge" if change == "purge" else "commit", data)
        return Folder(path, numbers)

    @functools.cache  # noqa: B019
    def made_by(self, recipe):
        """The dataset, and the mark of each row."""
        ultar.index(self.path / "data", keys=True)
        dataset = recipe(ultar.Dataset(self.path / "data"), self)
        marks = marks_of(dataset)
        assert len(set(marks)) == len(marks) > 0
        assert {mark // 8 for mark in marks} <= set(self.numbers)
        return dataset, marks


def others(path):
    """Folders that never change, for the other sources of a mix."""
    numbers = {"b": range(1000, 1024), "c": range(2000, 2030)}
    return {name: Folder.written(path / name, own) for name, own in numbers.items()}


def stories(path):
    """For each, a list of folders. Golden states were taken on them."""
    found = []
    for i, changes in enumerate(CHANGES):
        found.append([Folder.written(path / f"story-{i}", range(48))])
        for each in changes:
            found[-1].append(found[-1][-1].changed(each, random.Random(f"{i} {each}")))
    return found
