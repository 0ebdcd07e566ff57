"""Tables as datasets, and the members that their cells name."""

import json
import pickle
import tracemalloc

import numpy as np
import pytest

import ultar_dataloader as ultar
from media_support import frame_numbers, saved, scene, wav_of, write_video
from storage.remote_support import FileServer
from support import write_tar
from ultar_dataloader import decode
from versions_support import run

RATE = 8000
RAMP = np.arange(100 * RATE) // RATE / 128
"""Each second of it has its number as its level."""


def table_of(path, rows, **options):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return ultar.Dataset.from_table(path, **options)


def values(samples, field="file"):
    return [sample.get(field) for sample in samples]


@pytest.fixture
def naming(tmp_path):
    return lambda *cells: table_of(tmp_path / "t.jsonl", [{"file": x, "n": 99} for x in cells])


@pytest.fixture
def files(tmp_path):
    members = [("./a/1.txt", b"a1"), ("./a/2.txt", b"a2"), ("./a/2.cls", b"7")]
    write_tar(tmp_path / "files/0.tar", members)
    write_tar(tmp_path / "files/1.tar", [("b/1.txt", b"b1"), ("b/c/3.JSON", b"[3]")])
    return ultar.Dataset(tmp_path / "files")


@pytest.fixture
def cuts(tmp_path):
    write_tar(tmp_path / "sound/0.tar", [("talk.wav", wav_of(RATE, RAMP))])
    spans = [(3, 2), (50, 1), (98, None), (None, 3)]
    rows = [{"audio": "/data/talk.wav", "offset": x, "duration": y} for x, y in spans]
    table = table_of(tmp_path / "cuts.jsonl", rows)
    return lambda sound=tmp_path / "sound": table.attach(
        ultar.Dataset(sound), on="audio", start="offset", seconds="duration"
    )


def seconds_in(samples):
    assert len(samples) % RATE == 0
    return (samples[::RATE] * 128).round().tolist()


def test_rows_are_numbered_through_the_files_or_have_their_keys(tmp_path):
    (tmp_path / "a.csv").write_text("id,Width\nx,1\ny,2\n")
    (tmp_path / "b.csv").write_text("id,Width\nz,3\n")
    numbered = ultar.Dataset.from_table(tmp_path / "*.csv")
    assert [(x["__key__"], x["id"]) for x in numbered] == [("0", b"x"), ("1", b"y"), ("2", b"z")]
    assert numbered[2]["__url__"] == numbered.shards[1] == str(tmp_path / "b.csv")
    keyed = ultar.Dataset.from_table(tmp_path, key="id")
    assert keyed.metadata("width").tolist() == [1, 2, 3]
    assert values(keyed.get_many(["z", "x", "z"]), "width") == [b"3", b"1", b"3"]
    assert "y" in keyed and "w" not in keyed
    with pytest.raises(KeyError):
        keyed.get("w")
    assert keyed.select([0]).identity != keyed.select([1]).identity
    with pytest.raises(ultar.MissingMetadataError, match="the columns are 'width'"):
        keyed.metadata("height")
    with pytest.raises(ultar.TableError, match="with key="):
        ultar.Dataset.from_table(tmp_path, key="name")


def test_a_key_that_two_files_of_a_table_have_needs_its_shard(tmp_path):
    (tmp_path / "a.csv").write_text("id,width\nx,1\ny,2\n")
    (tmp_path / "b.csv").write_text("id,width\nz,3\nx,4\n")
    keyed = ultar.Dataset.from_table(tmp_path, key="id")
    with pytest.raises(ultar.AmbiguousKeyError, match="shard="):
        keyed.get("x")
    assert [keyed.get("x", shard=name)["width"] for name in ("a.csv", "b.csv")] == [b"1", b"4"]
    assert keyed.select([3, 1]).index_of("x") == 0
    with pytest.raises(KeyError):
        keyed.get("z", shard="a.csv")


def test_a_job_goes_on_after_a_new_file_but_not_after_an_edit(tmp_path):
    def stream():
        return ultar.Dataset.from_table(tmp_path).stream()

    (tmp_path / "a.csv").write_text("n\n1\n2\n3\n")
    next(iter(before := stream()))
    state = before.state_dict()
    (tmp_path / "b.csv").write_text("n\n4\n")
    (after := stream()).load_state_dict(state, allow_changes=True)
    assert values(after, "n")[:2] == [b"2", b"3"]
    (tmp_path / "b.csv").unlink()
    (tmp_path / "a.csv").write_text("n\n3\n2\n1\n")
    with pytest.raises(ultar.CheckpointError):
        stream().load_state_dict(state)


def test_a_frame_with_lists_is_a_table(files):
    pa = pytest.importorskip("pyarrow")
    frame = pa.table({"file": [["a/1.txt", "3.JSON"], [], None]})
    attached = ultar.Dataset.from_table(frame).attach(files, on="file")
    assert values(attached) == [[b"a1", b"[3]"], [], None]
    assert attached.table()["file_bytes"].to_pylist() == [2, None, None]


def test_a_member_is_found_by_each_kind_of_name(naming, files):
    names = ["a/1.txt", "./b/1.txt", "b/1", "2.cls", "c/3.JSON", "3", "/mnt/x/a/2.txt", "", None]
    attached = naming(*names).attach(files, on="file")
    expected = [b"a1", b"b1", b"b1", b"7", b"[3]", b"[3]", b"a2", None, None]
    assert values(attached) == values(attached[:]) == expected
    assert values(attached, "__key__") == list("012345678")
    assert values(attached.stream(decode=True))[:5] == ["a1", "b1", "b1", 7, [3]]
    assert list(next(iter(attached.stream(batch_size=9, columns=True)))["file"]) == expected
    assert attached.sizes("file").tolist() == [2, 2, 2, 1, 3, 3, 2, -1, -1]
    assert attached.open(3, "file").read() == b"7"


def test_a_key_of_several_members_needs_a_field(naming, files):
    with pytest.raises(ValueError, match="say which to attach with field="):
        naming("a/2").attach(files, on="file")
    assert values(naming("a/2", "a/1").attach(files, on="file", field="cls;txt")) == [b"7", b"a1"]


def test_into_keeps_the_names_and_the_key_column_can_name(tmp_path, naming, files):
    attached = naming("2.txt").attach(files, on="file", into="body")
    assert (attached[0]["file"], attached[0]["body"]) == (b"2.txt", b"a2")
    with pytest.raises(ultar.FieldClashError):
        naming("2.txt").attach(files, on="file", into="n")
    keyed = table_of(tmp_path / "k.jsonl", [{"file": "2.txt", "n": 1}], key="file")
    assert values(keyed.attach(files, on="file")) == [b"a2"]


def test_a_name_that_fits_two_members_is_an_error(tmp_path, naming, files):
    with pytest.raises(ultar.AmbiguousKeyError, match=r"'1\.txt' fits several"):
        naming("1.txt").attach(files, on="file", missing="drop")
    write_tar(tmp_path / "files/2.tar", [("1.txt", b"top")])
    more = ultar.Dataset(tmp_path / "files")
    assert values(naming("1.txt").attach(more, on="file")) == [b"top"]
    with pytest.raises(ultar.AmbiguousKeyError):
        naming("/mnt/a/1.txt").attach(more, on="file")


def test_names_that_match_nothing_are_counted_or_left_out(naming, files):
    table = naming("a/1.txt", "z/2.txt", ["a/2.txt", "no", "nor"], ["b/1.txt"])
    with pytest.raises(ultar.TableError, match=r"in 2 of 4 rows.*'z/2.txt'.*missing=\"drop\""):
        table.attach(files, on="file")
    kept = table.attach(files, on="file", missing="drop")
    assert values(kept) == [b"a1", [b"b1"]]
    assert kept.unmatched == {"left": 2, "deleted": 0}
    with pytest.raises(ultar.TableError, match="in 4 of 4 rows"):
        table.attach(files, on="n", missing="drop")


def test_lists_keep_their_order_and_each_item_its_kind(tmp_path, naming, files):
    cells = [["2.cls", "a/1.txt", "2.cls", "3"], [], "b/1.txt", "['2.txt']"]
    attached = naming(*cells).attach(files, on="file")
    raw = [[b"7", b"a1", b"7", b"[3]"], [], b"b1", [b"a2"]]
    assert values(attached) == values(pickle.loads(pickle.dumps(attached))[:]) == raw
    assert set(attached[0]) == {"__key__", "__url__", "file", "n"}
    assert next(iter(attached.stream(batch_size=4, columns=True)))["file"] == raw
    decoded = [[7, "a1", 7, [3]], [], "b1", ["a2"]]
    assert values(attached.stream(decode=True, threads=2)) == decoded
    assert values(attached.stream(decode={"file": len})) == [[1, 2, 1, 3], [], 2, [2]]
    opened = values(attached.stream(decode={"file": decode.file}))
    assert [x.read() for x in opened[0]] == raw[0] and opened[1] == []
    assert values(attached.select([3, 0]).select([1])) == raw[:1]
    assert len(attached.select(having="file")) == 3
    (tmp_path / "more.csv").write_text("key,m\n0,5\n3,6\n")
    assert values(attached.join(tmp_path / "more.csv")) == [raw[0], raw[3]]
    mixed = ultar.mix([attached, files], limit=16, decode=True)
    assert all(x["file"] == decoded[int(x["__key__"])] for x in mixed if not x["__source__"])


def test_derived_fields_follow_the_table_and_the_members(tmp_path, naming, files):
    def joined(samples):
        return [{"all": b"+".join(x["file"])} for x in samples]

    for cells, expected in [(["a/1.txt", "2.cls"], b"a1+7"), (["b/1.txt", "2.cls"], b"b1+7")]:
        derived = naming(cells, ["2.txt"]).attach(files, on="file").derive(joined, tmp_path / "out")
        assert values(derived, "all") == [expected, b"a2"]


def test_pictures_become_batches(tmp_path, naming):
    pictures = [("1.jpg", saved(scene(40, 30))), ("2.png", saved(scene(20, 50), "PNG"))]
    other = ultar.Dataset(write_tar(tmp_path / "pictures/0.tar", pictures))
    options = {"decode": {"file": decode.Image(16)}, "batch_size": 2, "columns": True}
    single = naming("2.png", "1.jpg").attach(other, on="file")
    assert single.probe("file")["width"].tolist() == [20, 40]
    (batch,) = single.stream(**options)
    (lists,) = naming(["1.jpg", "2.png"], []).attach(other, on="file").stream(**options)
    assert np.array_equal(lists["file"][0], batch["file"][::-1])


def test_only_the_span_is_decoded(cuts):
    attached, expected = cuts(), [[3, 4], [50], [98, 99], [0, 1, 2]]
    assert [seconds_in(x[0]) for x in values(attached.stream(decode=True), "audio")] == expected
    audio = decode.Audio(RATE)
    assert [seconds_in(audio(x)) for x in values(attached, "audio")] == expected
    assert seconds_in(audio(attached.open(1, "audio"))) == [50]
    assert (attached[0]["audio"].start, attached[0]["offset"]) == (3, b"3")
    assert seconds_in(audio(attached[0]["audio"], start=1, seconds=5)) == [4]
    assert seconds_in(audio(attached[3]["audio"], start="center", seconds=1)) == [1]
    seconds = attached.probe("audio")["seconds"]
    assert seconds.tolist() == [2, 1, 2, 3]
    plan = ultar.Padded(seconds, 100)
    (batch,) = attached.stream(plan=plan, decode={"audio": audio}, columns=True, pad=True)
    assert sorted(batch["audio_lengths"] / RATE) == [1, 2, 2, 3]


def test_only_the_span_is_fetched_from_a_server(tmp_path, cuts):
    ultar.index(tmp_path / "sound")
    with FileServer(tmp_path / "sound") as server:
        stream = pickle.loads(pickle.dumps(cuts(f"{server.url}/0.tar"))).stream(
            decode={"audio": decode.Audio(RATE)}, threads=2
        )
        assert [seconds_in(x)[0] for x in values(stream, "audio")] == [3, 50, 98, 0]
        assert 0 < stream.stats()["bytes_fetched"] < len(RAMP)


def test_a_bound_that_is_no_number_fails_its_row(tmp_path, files):
    table = table_of(tmp_path / "t.jsonl", [{"file": "2.txt", "at": x} for x in ("1:30", 2)])
    attached = table.attach(files, on="file", start="at")
    with pytest.raises(ultar.TableError, match="the 'at' of the key '0' is '1:30'"):
        attached[0]
    assert [x.start for x in values(attached.stream(on_error="skip"))] == [2]


def test_video_stays_within_the_span(tmp_path):
    write_video(tmp_path / "v.mp4", 60)
    other = write_tar(tmp_path / "videos/0.tar", [("v.mp4", (tmp_path / "v.mp4").read_bytes())])
    table = table_of(tmp_path / "t.jsonl", [{"file": "v.mp4", "at": 2, "for": 0.4}] * 8)
    attached = table.attach(ultar.Dataset(other), on="file", start="at", seconds="for")

    def decoded(decoder):
        return values(attached.stream(decode={"file": decoder}))

    assert frame_numbers(decoded(decode.Frames(4))[0]["frames"]) == [20, 21, 22, 23]
    assert frame_numbers(decoded(decode.Frames(times=[0.1]))[0]["frames"]) == [21]
    assert frame_numbers(decoded(decode.Clip(6))[0]) == [20, 21, 22, 23, 23, 23]
    assert {n for x in decoded(decode.Clip(2)) for n in frame_numbers(x)} <= {20, 21, 22, 23}
    assert isinstance(next(iter(attached.stream(decode=True)))["file"], decode.Excerpt)


@pytest.mark.parametrize("is_purged", [False, True])
def test_a_deleted_member_takes_its_rows_and_a_job_goes_on(tmp_path, is_purged):
    data = tmp_path / "data"
    write_tar(data / "0.tar", [(f"x/{n}.txt", b"%d" % n) for n in range(10)])
    run("commit", data)
    rows = [{"file": [f"{n % 11}.txt", "x/0"]} for n in range(44)]
    table = table_of(tmp_path / "t.jsonl", rows)

    def stream():
        attached = table.attach(ultar.Dataset(data), on="file", missing="drop")
        return attached.stream(shuffle=True)

    before = stream()
    order = values(stream(), "__key__")
    assert [next(samples)["__key__"] for samples in [iter(before)] * 15] == order[:15]
    state = before.state_dict()
    run("delete", data, "x/3")
    if is_purged:
        run("purge", data)
    after = stream()
    after.load_state_dict(state, allow_changes=True)
    assert values(after, "__key__") == [x for x in order[15:] if int(x) % 11 != 3]
    assert len(table.select(range(10)).attach(ultar.Dataset(data), on="file")) == 9


def test_a_damaged_match_is_made_again(tmp_path, monkeypatch, naming, files):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    table = naming("a/1.txt", "b/1.txt")
    table.attach(files, on="file")
    (kept,) = tmp_path.glob("cache/ultar/attachments/*/value")
    for content in (kept.read_bytes()[:-16] + bytes(16), b""):
        kept.write_bytes(content)
        assert values(table.attach(files, on="file")) == [b"a1", b"b1"]


def test_one_long_list_costs_no_memory_for_the_other_rows(naming, files):
    table = naming(["2.txt"] * 300, *["2.txt"] * 20_000)
    table.attach(files, on="file")
    tracemalloc.start()
    try:
        attached = table.attach(files, on="file").select(slice(None, None, -1))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3e6
    assert attached[-1]["file"] == [b"a2"] * 300
