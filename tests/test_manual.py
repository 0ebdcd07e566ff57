"""Every example in the README and the manual runs as it stands.

A page's blocks run in order, in a folder of its own, and its Python blocks share their variables.
A `text` or `json` block right after an example is what that prints; `...` stands for any text in a
line. A Lua block names its file in its first line, and a later example must run that file.
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass

import pytest

import ultar_dataloader as ultar
from storage.remote_support import (
    ACCESS_KEY,
    LOOPBACK,
    SECRET_KEY,
    forget_clouds,
    free_ports,
    running,
    s3_client,
)
from support import BINARY, REPOSITORY

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in REPOSITORY.glob("docs/*.md"))]

NOT_RUN = {
    "pip install ": "`make check-release` installs the wheel into new environments",
    "make ": "CI runs these targets, and one of them is this test",
    "zig build shake ": "it is a long build; `zig build test` runs the same cases",
    "zig-out/bin/ultar-shake ": "they take many minutes",
    "ultar-dataloader view ": "it runs until Ctrl-C; tests/viewer/ starts it",
    "ultar-dataloader mount ": "the same",
    "ultar-keys 1": "it shows a file's format, which tests/golden/tokens/ pins",
    "python -m benchmarks": "it writes gigabytes and takes many minutes",
}
"""Blocks that are left out, by how they start, and why. In `sh`, each command must start so."""

_FENCED = re.compile(r"(?ms)^```(\w*)\n(.*?)^```\n")


@dataclass
class Block:
    place: str
    language: str
    text: str
    output: str | None = None

    @property
    def is_left_out(self):
        lines = [line.strip() for line in self.text.splitlines() if line.strip()]
        starts = lines if self.language == "sh" else lines[:1]
        return all(line.startswith(tuple(NOT_RUN)) for line in starts)


def text_of(page):
    return (REPOSITORY / page).read_text()


def blocks_of(page):
    text, blocks, end = text_of(page), [], 0
    for match in _FENCED.finditer(text):
        language, body = match.groups()
        follows_example = blocks and not text[end : match.start()].strip()
        if follows_example and language in ("text", "json"):
            blocks[-1].output = body
        else:
            line = text.count("\n", 0, match.start()) + 1
            blocks.append(Block(f"{page}:{line}", language, body))
        end = match.end()
    return blocks


def examples_of(page):
    return [block for block in blocks_of(page) if not block.is_left_out]


def prose_of(page):
    return _FENCED.sub("", text_of(page))


def is_shown_as(printed, shown):
    """Tabs are shown as spaces."""
    printed, shown = (re.sub(r"[ \t]+", " ", text) for text in (printed, shown))
    return re.fullmatch(".*".join(map(re.escape, shown.split("..."))), printed) is not None


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """What the examples take as given: shards in `data/`, `photos/` and `flowers.tgz`."""
    folder = tmp_path_factory.mktemp("inputs")
    script = REPOSITORY / "examples/make_dataset.py"
    subprocess.run([sys.executable, script, folder / "data"], check=True)
    (folder / "photos").mkdir()
    with tarfile.open(folder / "data/train-000.tar") as shard:
        for member in shard.getmembers()[:12]:
            (folder / "photos" / member.name).write_bytes(shard.extractfile(member).read())
    with tarfile.open(folder / "flowers.tgz", "w:gz") as archive:
        for number, photo in enumerate(sorted(folder.glob("photos/*.jpg"))):
            archive.add(photo, f"flowers/{('rose', 'tulip')[number % 2]}/{photo.name}")
    return folder


@pytest.fixture(scope="module")
def s3_endpoint(inputs, tmp_path_factory):
    """A server that has the same shards under `s3://bucket/data/`."""
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "moto.server", "--host", LOOPBACK, "--port", port]
    with running(command, port=port, folder=tmp_path_factory.mktemp("moto")) as url:
        client = s3_client(url)
        client.create_bucket(Bucket="bucket")
        for shard in inputs.glob("data/*.tar"):
            client.put_object(Bucket="bucket", Key=f"data/{shard.name}", Body=shard.read_bytes())
        yield url


@pytest.fixture
def folder(inputs, tmp_path, monkeypatch):
    """The reader's working folder."""
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(BINARY.parent), prepend=os.pathsep)
    forget_clouds(monkeypatch)
    return tmp_path / "work"


def run_python(block, variables):
    page, line = block.place.split(":")
    # The blank lines make a traceback point into the page.
    exec(compile("\n" * int(line) + block.text, REPOSITORY / page, "exec"), variables)


@pytest.mark.parametrize("page", [page for page in PAGES if examples_of(page)])
def test_the_examples_run_and_print_what_is_shown(page, folder, monkeypatch, capfd, request):
    examples, variables = examples_of(page), {}
    if urls := re.findall(r"\w+://[^/]*", "".join(block.text for block in examples)):
        assert set(urls) == {"s3://bucket"}, "no other URL leads to the server on loopback"
        monkeypatch.setenv("AWS_ENDPOINT", request.getfixturevalue("s3_endpoint"))
        monkeypatch.setenv("AWS_REGION", "us-east-1")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)

    for i, block in enumerate(examples):
        if block.language == "python":
            run_python(block, variables)
            printed = capfd.readouterr().out
        elif block.language == "sh":
            command = ["bash", "-euo", "pipefail", "-c", block.text]
            result = subprocess.run(command, capture_output=True, text=True, input="")
            assert (result.returncode, result.stderr) == (0, ""), block.place
            printed = result.stdout
        elif block.language == "lua":
            name = block.text.partition("\n")[0].removeprefix("-- ")
            later = "".join(other.text for other in examples[i + 1 :])
            assert f'from_file("{name}"' in later, f"{block.place}: no example runs this script"
            (folder / name).write_text(block.text)
            printed = ""
        else:
            pytest.fail(f"{block.place}: make it python, sh or lua, or give its reason in NOT_RUN")
        if block.output is not None:
            assert is_shown_as(printed, block.output), f"{block.place} prints:\n{printed}"


def test_the_readmes_loader_goes_on_where_it_was_stopped(folder):
    (block,) = (block for block in examples_of("README.md") if "StreamLoader" in block.text)
    keys = []

    def run(*, step_count):
        def step(_):
            if len(keys) == step_count:
                raise InterruptedError
            keys.append(variables["batch"]["__key__"])
            assert variables["batch"]["jpg"].shape[1:] == (224, 224, 3)

        variables = {"print": step}
        run_python(block, variables)

    # An epoch has 8 steps, so these stop within the first one and at its end.
    for step_count in (3, 8):
        with pytest.raises(InterruptedError):
            run(step_count=step_count)
    run(step_count=None)

    whole = ultar.Dataset("data/").stream(shuffle=True, seed=0, epochs=3, batch_size=32)
    assert keys == [[sample["__key__"] for sample in batch] for batch in whole]


@pytest.mark.parametrize("page", PAGES)
def test_no_example_is_missed_for_its_markup(page):
    others = re.findall(r"(?m)^ *(?:```|~~~).*|(?<=\n\n)(?: {4}|\t).*", prose_of(page))
    assert not [line for line in others if not line.strip().startswith(tuple(NOT_RUN))]


def test_every_reason_for_leaving_a_block_out_is_needed():
    lines = [line.strip() for page in PAGES for line in text_of(page).splitlines()]
    assert not [start for start in NOT_RUN if not any(line.startswith(start) for line in lines)]


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_file_and_its_heading(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = (REPOSITORY / page).parent / name if name else REPOSITORY / page
        assert target.exists(), f"{page} links to {name}"
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose_of(target))
            anchors = [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
            assert anchor in anchors, f"{page} links to {name}#{anchor}"


def test_the_readme_lists_every_page():
    assert not [page for page in PAGES[1:] if f"]({page})" not in text_of("README.md")]
