"""Ultar, DVC and restic behind one interface: record a folder and push it, then pull it."""

import os
import shutil
from abc import ABC, abstractmethod
from pathlib import Path

from benchmarks.harness.model import ULTAR, Figures, MeasurementError, Metric
from benchmarks.harness.processes import Command, find_program, run, run_timed
from benchmarks.store.inputs import Digests, digest_of, member_digests
from benchmarks.store.server import BUCKET, KEY, REGION, Server


def in_sequence(*steps: Figures) -> Figures:
    """Times add up, and the peak is the highest."""
    return {
        metric: (max if metric is Metric.PEAK_BYTES else sum)(step[metric] for step in steps)
        for metric in steps[0]
    }


class Tool(ABC):
    """All that it writes is under `home`. A pull has none of the caches that a push has filled."""

    name: str
    program: str

    def __init__(
        self, home: Path, *, server: Server | None = None, is_compressible: bool = False
    ) -> None:
        self._path = find_program(self.program)
        self._server = server
        self._is_compressible = is_compressible
        self.home = home
        self.store = home / "store"
        self._sender, self._receiver = home / "sender", home / "receiver"
        self.data, self._pulled = self._sender / "data", self._receiver / "data"
        self.data.mkdir(parents=True)
        self._set_up()

    def push(self) -> Figures:
        return self._timed(self._sender, self._push_commands())

    def pull(self, only: str | None = None) -> Figures:
        """`only` lets a peer restore just that file."""
        self._receiver.mkdir()
        return self._timed(self._receiver, [self._pull_command(only)])

    def check_pulled(self, expected: Digests) -> None:
        found = self._pulled_digests(expected)
        shutil.rmtree(self._receiver)
        if wrong := [name for name in expected if found.get(name) != expected[name]]:
            raise MeasurementError(f"{len(wrong)} files did not come back, such as {wrong[0]}")

    def verify(self, expected: Digests) -> None:
        """Peers restore only the last file, which keeps the cases short."""
        last = max(expected)
        self.pull(only=last)
        self.check_pulled({last: expected[last]})

    def _pulled_digests(self, expected: Digests) -> Digests:
        paths = {name: self._pulled / name for name in expected}
        return {name: digest_of(path) for name, path in paths.items() if path.is_file()}

    def _timed(self, folder: Path, commands: list[Command]) -> Figures:
        return in_sequence(*(run_timed([self._at(folder, words)]).figures for words in commands))

    def _at(self, folder: Path, words: Command) -> Command:
        """The user's settings, caches and credentials stay out of it."""
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": folder / "home",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": KEY,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
            "DVC_NO_ANALYTICS": "1",
            "DVC_SITE_CACHE_DIR": folder / "home/dvc",
            "RESTIC_PASSWORD": KEY,
        }
        settings = [f"{name}={value}" for name, value in environment.items()]
        return ["env", "-i", "-C", folder, *settings, self._path, *words]

    @abstractmethod
    def _set_up(self) -> None: ...

    @abstractmethod
    def _push_commands(self) -> list[Command]: ...

    @abstractmethod
    def _pull_command(self, only: str | None) -> Command: ...


class Ultar(Tool):
    name = ULTAR
    program = "ultar-dataloader"
    _has_packed = False

    def pack(self, source: Path) -> Figures:
        self._has_packed = True
        return self._timed(self._sender, [["pack", source, self.data]])

    def verify(self, expected: Digests) -> None:
        self.pull()
        self.check_pulled(expected)

    def _set_up(self) -> None:
        self._location: str | Path = self.store
        self._options: list[str] = []
        if self._server:
            self._location = f"s3://{BUCKET}/store"
            options = {"endpoint": self._server.endpoint, "region": REGION}
            options |= {"access_key_id": KEY, "secret_access_key": KEY}
            self._options = [f"--storage-option={name}={value}" for name, value in options.items()]

    def _push_commands(self) -> list[Command]:
        return [
            ["commit", self.data, "-m", "benchmark"],
            ["push", self.data, self._location, *self._options],
        ]

    def _pull_command(self, only: str | None) -> Command:
        return ["pull", self._location, self._pulled, *self._options]

    def _pulled_digests(self, expected: Digests) -> Digests:
        if self._has_packed:
            return member_digests(self._pulled)
        return super()._pulled_digests(expected)


class Dvc(Tool):
    name = "DVC"
    program = "dvc"

    def _set_up(self) -> None:
        self._make_project(self._sender)

    def _make_project(self, folder: Path) -> None:
        """By its file, because `dvc init` would run before the update check could be turned off."""
        remote = f"url = {self.store}"
        if self._server:
            remote = f"url = s3://{BUCKET}/store\nendpointurl = {self._server.endpoint}"
        (folder / ".dvc").mkdir()
        (folder / ".dvc/config").write_text(
            "[core]\nno_scm = true\nanalytics = false\ncheck_update = false\nremote = store\n"
            "[cache]\ntype = hardlink\n"
            f"['remote \"store\"']\n{remote}\n"
        )

    def _push_commands(self) -> list[Command]:
        return [["add", "--quiet", "--no-relink", "data"], ["push", "--quiet"]]

    def _pull_command(self, only: str | None) -> Command:
        self._make_project(self._receiver)
        shutil.copy(self._sender / "data.dvc", self._receiver)
        return ["pull", "--quiet", f"data/{only}" if only else "data.dvc"]


class Restic(Tool):
    name = "restic"
    program = "restic"

    def _set_up(self) -> None:
        location = f"s3:{self._server.endpoint}/{BUCKET}/store" if self._server else self.store
        self._options = ["--quiet", f"--repo={location}"]
        self._options += [f"--compression={'auto' if self._is_compressible else 'off'}"]
        self._options += ["--pack-size=128"] if self._server else []
        run(self._at(self._sender, ["init", *self._options]))

    def _push_commands(self) -> list[Command]:
        return [["backup", "data", *self._options]]

    def _pull_command(self, only: str | None) -> Command:
        included = [f"--include=/data/{only}"] if only else []
        return ["restore", "latest", "--target=.", *included, *self._options]
