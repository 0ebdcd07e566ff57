"""The public corpus gives the rows that follow from the members other programs find in it."""

import gzip
import hashlib
import json
import re
import shutil
from collections import Counter

import pytest
from handmade import FORMATS, rows_of

from support import CORPUS, index_reports

LISTING = CORPUS / "expected.jsonl"
TARS = [json.loads(line) for line in LISTING.read_text().splitlines()] if LISTING.exists() else []
REFUSED = {
    "tar-split/pax-global-records.tar": "global pax header",
    # Their samples have members whose bytes cannot be read.
    "tar-rs/sparse.tar": "sparse member",
    "tar-split/sparse-formats.tar": "sparse member",
    "tar-split/writer.tar": "symbolic link",
}
SKIPS = {"symlink": "symlink", "sparse": "sparse", "other": "special"}


def expectation(members):
    """The runs of adjacent members as (key, {field: hash}), and the counts of the others."""
    runs, skipped, hashes = [], Counter(), {}
    for member in members:
        name, kind = member["name"], member["type"]
        bare, target = (re.sub(r"^(\.?/)+", "", x) for x in (name, member.get("target", "")))
        digest = hashes.get(target) if kind == "hardlink" else member.get("sha256")
        hashes[bare] = digest
        parts = re.fullmatch(r"((?:.*/|)[^.]+)\.([^/]*)", name)
        if kind == "dir":
            continue
        if digest is None:
            skipped[SKIPS.get(kind, "broken_link")] += 1
        elif kind == "hardlink" and bare == target:
            skipped["repeated_link"] += 1
        elif re.search(r"(^|/)(\._[^/]*|\.DS_Store)$", name):
            skipped["litter"] += 1
        elif not parts:
            skipped["no_field"] += 1
        else:
            key, field = parts[1], parts[2].lower()
            if not runs or runs[-1][0] != key or field in runs[-1][1]:
                runs.append((key, {}))
            runs[-1][1][field] = digest
    return runs, skipped


@pytest.fixture(scope="module", params=FORMATS)
def indexed(request, corpus, tmp_path_factory):
    """The folder of the indexes, and the reports by file."""
    out_dir = tmp_path_factory.mktemp("corpus")
    options = ["--out-dir", out_dir, "--fmt", request.param, "--group", "adjacent"]
    reports = index_reports(corpus, *options, status=1)
    return out_dir, {report["path"].removeprefix(f"{corpus}/"): report for report in reports}


def tars(keep):
    return pytest.mark.parametrize("tar", list(filter(keep, TARS)), ids=lambda tar: tar["file"])


def is_sound(tar):
    return tar["status"] == "ok" and tar["file"] not in REFUSED


@pytest.mark.filterwarnings("ignore:.*may be cut short")
@tars(is_sound)
def test_a_sound_tar_gives_its_rows_and_counts_its_other_members(corpus, indexed, tar):
    out_dir, reports = indexed
    report = reports[tar["file"]]
    runs, skipped = expectation(tar["members"])
    assert (report["error"], report["rows"], report["skipped"]) == (None, len(runs), skipped)
    assert runs or "has no rows, because" in report["warnings"][-1]
    rows = rows_of(corpus / tar["file"], index_dir=(out_dir / tar["file"]).parent)
    assert runs == [
        (key, {field: hashlib.sha256(data).hexdigest()[:16] for field, data in fields.items()})
        for key, fields in rows
    ]


@tars(lambda tar: tar["status"] == "compressed")
def test_a_gzipped_tar_gives_the_rows_of_its_plain_form(corpus, tmp_path, tar):
    shutil.copyfile(corpus / tar["file"], packed := tmp_path / "packed.tar")
    (plain := tmp_path / "plain.tar").write_bytes(gzip.decompress(packed.read_bytes()))
    index_reports(tmp_path)
    assert rows_of(packed) == rows_of(plain) != []


@tars(lambda tar: not is_sound(tar) and tar["status"] != "compressed")
def test_any_other_tar_is_refused_with_its_path_and_an_offset(corpus, indexed, tar):
    out_dir, reports = indexed
    error = reports[tar["file"]]["error"]
    assert re.match(rf"{re.escape(str(corpus / tar['file']))}: .*at byte \d+", error)
    assert REFUSED.get(tar["file"], "--salvage") in error
    assert not (out_dir / f"{tar['file']}.utix").exists()
