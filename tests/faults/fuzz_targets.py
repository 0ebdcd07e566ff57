"""What the fuzzer feeds. Each target is made in an empty folder, and then called once a seed.

A call returns whether the input was accepted, and lets through any error that is not ours.
"""

import contextlib
import hashlib
import importlib.util
import io
import itertools
import json
import random
import shutil
import struct
import warnings

import zstandard
from mutations import NUMBERS, encoded, mutated_bytes, mutated_json, mutated_value

import golden_resumes
import ultar_dataloader as ultar
from support import write_numbered, write_tar
from ultar_dataloader import cli
from ultar_dataloader.versions.record import Record, content_id

_REPAIRED_SHARE = 0.9
_PARSER = cli._build_parser()


def accepts(action):
    try:
        action()
    except ultar.UltarError:
        return False
    return True


def command(*words):
    """Run a subcommand, but see the errors that it would turn into a line of text."""
    arguments = _PARSER.parse_args(list(map(str, words)))
    output = io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace")
    with (
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        warnings.catch_warnings(action="ignore", category=ultar.UltarWarning),
    ):
        arguments.run(arguments)


def write_history(folder):
    """Return a dataset whose five versions have every kind of change."""
    data = write_numbered(folder / "data", [6, 5], padding=300)
    ultar.index(data, keys=True)
    (data / "notes.bin").write_bytes(random.Random(0).randbytes(3000))
    (folder / "fixes.csv").write_text("key,cls\n000002,cat\n000007,dog\n")
    command("commit", data)
    command("delete", data, "000001", "000008")
    command("commit", data, "--overlay", folder / "fixes.csv")
    command("commit", data, "--overlay", write_tar(folder / "fix.tar", [("000003.txt", b"new")]))
    (data / "more.bin").write_bytes(bytes(3000))
    command("commit", data)
    return data


class Checkpoints:
    SCRIPT = """
        local loader = require("ultar.loader")
        return { init_ctx = function() end, row_generator = function()
          for _ = 1, 9 do loader:add_entry_bytes("k", "v") loader:finish_row() end
        end }
    """

    def __init__(self, folder):
        rows = ultar.Dataset(write_numbered(folder, [40, 30]))
        sources = [rows, rows.select(range(7))]
        blocks = {"shuffle": "blocks", "lanes": 4, "run_rows": 3, "batch_size": 3}
        makers = [
            lambda: rows.stream(shuffle=True, epochs=3, rank=1, world_size=3),
            lambda: rows.stream(epochs=None, batch_size=4, drop_last=True, start=5),
            lambda: rows.stream(limit=50, uneven="keep", rank=0, world_size=2),
            lambda: rows.stream(epochs=None, **blocks),
            lambda: ultar.mix(sources, [0.7, 0.3]),
            lambda: ultar.mix(sources, limit=60, batch_size=2, rank=1, world_size=2),
            lambda: ultar.DataLoader(self.SCRIPT),
        ]
        if importlib.util.find_spec("torch"):
            from ultar_dataloader.torch import IterableStream

            makers += [lambda make=make: IterableStream(make()) for make in makers]
        self._samples = []
        for make in makers:
            self._step(source := make())
            self._samples.append((make, source.state_dict()))
        folders = golden_resumes.folders_in(folder.with_name("stories"))
        for case in golden_resumes.CASES:
            make = golden_resumes.maker_of(case, folders)
            self._samples += [(make, state) for state in case["states"]]

    def __call__(self, chance):
        make, state = chance.choice(self._samples)
        # Changing what must match only leads to the first refusal.
        progress = {x: state[x] for x in state.keys() - {"format", "dataset", "rows", "seed"}}
        if "details" in state and chance.random() < 0.7:
            state = state | {"details": mutated_json(state["details"].encode(), chance)}
            state["details"] = state["details"].decode("latin-1")
        elif chance.random() < _REPAIRED_SHARE:
            changed = mutated_value(dict(sorted(progress.items())), chance)
            state = state | changed if isinstance(changed, dict) else changed
        else:
            state = mutated_value(state, chance)

        def resume():
            source = make()
            source.load_state_dict(state)
            self._step(source)
            json.dumps(source.state_dict())

        return accepts(resume)

    @staticmethod
    def _step(source):
        list(itertools.islice(source, 3))


class _Files:
    """Each call starts from a fresh copy of `original`."""

    def __init__(self, original):
        self._original = original
        self._scratch = original.with_name("scratch")

    def _fresh(self):
        shutil.rmtree(self._scratch, ignore_errors=True)
        return shutil.copytree(self._original, self._scratch / "copy")


def reseal(path, chance, mutate):
    head, body = path.read_bytes().split(b"\n", 1)
    body = mutate(body, chance)
    path.write_bytes(b"%b %b\n%b" % (head.rpartition(b" ")[0], _sha256(body).encode(), body))


def rewrite_book(path, change):
    """A book is named by its hash, and the contents refer to it by that name."""
    reseal(path, None, lambda body, _: change(body))
    name = _sha256(path.read_bytes())[:32]
    path.rename(path.with_name(name))
    for each in path.parent.parent.glob("contents/*"):
        reseal(each, None, lambda text, _: text.replace(path.name.encode(), name.encode()))


def _sha256(data):
    return hashlib.sha256(data).hexdigest()


class Versions(_Files):
    def __init__(self, folder):
        super().__init__(write_history(folder))

    def __call__(self, chance):
        data = self._fresh()
        records = sorted(data.glob(".ultar/versions/0*"))
        own = sorted(data.glob(".ultar/overlays/*"))
        edits = [path for path in own if path.read_bytes().startswith(b"ultar-edit")]
        path, number = chance.choice(records + edits), len(records)
        if chance.random() > _REPAIRED_SHARE:
            path = chance.choice(records + own)
            path.write_bytes(mutated_bytes(path.read_bytes(), chance))
        elif path in edits:
            reseal(path, chance, mutated_json)
        else:
            number = int(path.name)
            for later in records[number:]:
                later.unlink()
            reseal(path, chance, lambda text, _: self._mutated(text, records[: number - 1], chance))
        actions = [
            lambda: list(ultar.Dataset(data, version=number)),
            lambda: ultar.Dataset(data).get_many(x["__key__"] for x in ultar.Dataset(data)),
            lambda: command("log", data),
            lambda: command("diff", data, 1, number),
            lambda: command("verify", data),
            lambda: command("revert", data, 1),
            lambda: command("commit", data),
            lambda: command("push", data, self._scratch / "store"),
        ]
        return all([accepts(actions[0]), accepts(chance.choice(actions[1:]))])

    @staticmethod
    def _mutated(text, earlier, chance):
        """The id is a checksum too, of what the records so far add up to."""
        body = mutated_value(json.loads(text), chance)
        text = encoded(body)
        sealed = b"ultar-version 1 %b\n%b" % (_sha256(text).encode(), text)
        files, edits = {}, []
        try:
            for data in [*(path.read_bytes() for path in earlier), sealed]:
                record = Record.decode(data, "")
                files = {x: files[x] for x in files.keys() - set(record.removed)} | record.files
                edits[record.edits_kept :] = record.edits
        except ultar.UltarError:
            return text
        return encoded(body | {"id": content_id(files, edits)})


class Packs(_Files):
    ENTRY, FOOTER = struct.Struct("<32sIII"), struct.Struct("<32sII8s")

    def __init__(self, folder):
        self._data = write_history(folder)
        command("push", self._data, folder / "store")
        super().__init__(folder / "store")
        lease = {"host": "a", "process_id": 1, "space": "", "started": "1", "renewed": 0.0}
        (self._original / "leases/push-0123456789abcdef").write_bytes(
            b"ultar-lease 1 %b\n%b" % (_sha256(encoded(lease)).encode(), encoded(lease))
        )

    def __call__(self, chance):
        store = self._fresh()
        kind = chance.choice(["packs", "packs", "recipes", "recipes", "contents", "leases", "*"])
        # Names are random, and a seed must find the same file in every run.
        paths = [x for x in store.glob("**/*" if kind == "*" else f"{kind}/*") if x.is_file()]
        path = chance.choice(sorted(paths, key=lambda x: (x.parent, x.stat().st_size, x.name)))
        if kind == "*":
            path.write_bytes(mutated_bytes(path.read_bytes(), chance))
        elif kind == "packs":
            self._mutate_pack(path, chance)
        elif kind == "recipes":
            self._mutate_book(path, chance)
        else:
            reseal(path, chance, mutated_bytes if path.suffix else mutated_json)

        is_read = accepts(lambda: list(ultar.Dataset(store)))
        is_pulled = accepts(lambda: command("pull", store, self._scratch / "out"))
        for pulled in (self._scratch / "out").glob("*.tar") if is_pulled else ():
            assert pulled.read_bytes() == (self._data / pulled.name).read_bytes()
        words = chance.choice([("gc", store, "--keep", 1), ("push", self._data, store)])
        return all([accepts(lambda: command(*words)), is_read, is_pulled])

    def _mutate_pack(self, path, chance):
        data = path.read_bytes()
        _, count, number, magic = self.FOOTER.unpack(data[-self.FOOTER.size :])
        start = len(data) - self.FOOTER.size - count * self.ENTRY.size
        chunks, table = data[:start], bytearray(data[start : -self.FOOTER.size])
        match chance.randrange(4):
            case 0:
                chunks = mutated_bytes(chunks, chance).ljust(start)[:start]
            case 1:
                table = mutated_bytes(table, chance)
                count = len(table) // self.ENTRY.size
            case 2:
                at = chance.randrange(count) * self.ENTRY.size + chance.choice([32, 36])
                struct.pack_into("<I", table, at, chance.choice(NUMBERS) % 2**32)
            case 3:
                count = chance.choice(NUMBERS) % 2**32
        digest = hashlib.sha256(int(path.stem, 16).to_bytes(8, "little") + table).digest()
        path.write_bytes(chunks + table + self.FOOTER.pack(digest, count, number, magic))

    @staticmethod
    def _mutate_book(path, chance):
        def mutate(body):
            lines = zstandard.decompress(body).split(b"\n")
            if (roll := chance.random()) < 0.05:
                # The frame's header, with eight bytes for the size of its content.
                size = chance.choice(NUMBERS) % 2**64
                return body[:4] + b"\xe0" + size.to_bytes(8, "little") + body[7:]
            if roll < 0.15:
                return mutated_bytes(body, chance)
            i = chance.randrange(len(lines))
            start = 33 if i else 0
            lines[i] = lines[i][:start] + mutated_json(lines[i][start:], chance)
            return zstandard.compress(b"\n".join(lines))

        rewrite_book(path, mutate)


TARGETS = {"checkpoints": Checkpoints, "versions": Versions, "packs": Packs}
