"""Which decoder a field gets, and what its errors say."""

import gzip
import io
import pickle
import sys

import numpy as np
import pytest

import ultar_dataloader as ultar
from media_support import saved, scene, tone, wav_of, write_pictures
from support import write_tar
from ultar_dataloader import decode


def npy_of(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def dataset_of(folder, payloads, **options):
    members = {f"a.{field}": payload for field, payload in payloads.items()}
    return ultar.Dataset(write_tar(folder / "a.tar", members), **options)


def test_fields_are_decoded_by_their_extensions(tmp_path):
    fields = {
        "left.JPG": saved(scene(9, 7), "PNG"),
        "wav": wav_of(8000, tone(8000)),
        "txt": "\ufeffgrün".encode(),
        "cls": b"7\r\n",
        "json.gz": gzip.compress(b'{"a": [1]}'),
        "bin.gz": gzip.compress(b"plain"),
        "npy": npy_of(np.arange(3)),
        "pkl": pickle.dumps(1),
    }
    (sample,) = dataset_of(tmp_path, fields).stream(decode=True)
    assert np.array_equal(sample["left.jpg"], scene(9, 7))
    assert (sample["wav"][0].shape, sample["wav"][1]) == ((8000,), 8000)
    assert sample["npy"].tolist() == [0, 1, 2] and sample["npy"].flags.writeable
    plain = [sample[x] for x in ("txt", "cls", "json.gz", "bin.gz", "pkl")]
    assert plain == ["grün", 7, {"a": [1]}, b"plain", fields["pkl"]]


def test_a_dict_decodes_only_its_fields(tmp_path):
    dataset = dataset_of(tmp_path, {"cls": b"7", "txt": b"a", "json": b"[]"})
    (sample,) = dataset.stream(decode={"label;.CLS": int, "json": True})
    assert (sample["cls"], sample["txt"], sample["json"]) == (7, b"a", [])
    with pytest.raises(ValueError, match="decode= names 'jpeg', which no row has"):
        dataset.stream(decode={"jpeg": True})
    for wrong in "pil", {"cls": 1}, {"jpg": decode.Image}:
        with pytest.raises(TypeError, match="decode"):
            dataset.stream(decode=wrong)


def test_a_renamed_field_is_decoded_as_what_it_was(tmp_path):
    dataset = dataset_of(tmp_path, {"png": saved(scene(9, 7), "PNG")}, fields={"image": "jpg;png"})
    assert next(dataset.stream(decode=True))["image"].shape == (7, 9, 3)
    assert next(dataset.stream(decode={"image": decode.Image(4)}))["image"].shape == (4, 4, 3)


def test_true_is_refused_for_a_field_whose_name_tells_nothing(tmp_path):
    with pytest.raises(ValueError, match="no extension tells"):
        dataset_of(tmp_path, {"caption": b"a"}).stream(decode={"caption": True})


CAPTIONS = {"a.txt": b"[1]", "b.JSON": b"[2]", "c.json": b"[0]", "c.txt": b"[3]", "d.bin": b"[4]"}


@pytest.mark.parametrize("name", ["caption", "json"])
@pytest.mark.parametrize("threads", [0, 2])
def test_each_alternative_is_decoded_by_its_own_extension(tmp_path, name, threads):
    shard = write_tar(tmp_path / "a.tar", CAPTIONS | {"d.cls": b"7"})
    dataset = ultar.Dataset(shard, fields={name: "txt;json;bin", "label": "cls"})
    expected = ["[1]", [2], "[3]", [4] if name == "json" else b"[4]"]
    samples = list(dataset.stream(decode=True, threads=threads))
    assert [x[name] for x in samples] == expected
    assert [list(x) for x in samples] == [list(x) for x in dataset] and samples[3]["label"] == 7
    (batch,) = dataset.stream(decode={name: True, "label": decode.file}, batch_size=4, columns=True)
    assert batch[name] == expected and batch["label"][3].read() == b"7"
    assert [x[name] for x in dataset.stream(decode={name: len})] == [3] * 4


def test_alternatives_keep_their_rank_and_kind_in_joins_and_mixes(tmp_path):
    shard = write_tar(tmp_path / "a.tar", CAPTIONS)
    text, data = (ultar.Dataset(shard, fields={"caption": x}) for x in ("txt", "json"))
    for prefer, third in [("left", "[3]"), ("right", [0])]:
        joined = text.join(data, prefer=prefer).stream(decode=True)
        assert [x.get("caption") for x in joined] == ["[1]", [2], third, None]
    mixed = ultar.mix([text.select([2]), data.select([2])], decode=True, limit=2)
    assert {x["__source__"]: x["caption"] for x in mixed} == {0: "[3]", 1: [0]}


def test_a_bad_alternative_is_named_as_the_user_knows_it(tmp_path):
    dataset = dataset_of(tmp_path, {"json": b"{"}, fields={"caption": "txt;json"})
    with pytest.raises(ultar.DecodeError, match="field 'caption'"):
        next(dataset.stream(decode=True))


@pytest.mark.parametrize(
    ("field", "payload", "cause"),
    [
        ("npy", npy_of(np.array([{}])), "allow_pickle"),
        ("npz", b"PK", "BadZipFile"),
        ("jpg", b"<html>", "no picture of a known format"),
        ("txt", b"\xff", "UnicodeDecodeError"),
        ("cls", b"cat", "invalid literal"),
        ("txt.gz", gzip.compress(b"text")[:-9], "EOFError"),
    ],
    ids=range(6),
)
def test_an_error_names_the_shard_the_key_and_the_field(tmp_path, field, payload, cause):
    with pytest.raises(ultar.DecodeError, match=cause) as caught:
        next(dataset_of(tmp_path, {field: payload}).stream(decode=True))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.path, error.key, error.field) == (str(tmp_path / "a.tar"), "a", field)


def test_a_missing_extra_is_no_bad_row(tmp_path, monkeypatch):
    dataset = write_pictures(tmp_path, 2)
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    with pytest.raises(ImportError, match=r"pip install 'ultar-dataloader\[decode\]'"):
        next(dataset.stream(decode=True, on_error="skip"))


@pytest.mark.parametrize("threads", [0, 2])
def test_columns_are_arrays_where_they_can_be(tmp_path, threads):
    dataset = write_pictures(tmp_path, 10, broken=[5])
    options = {"batch_size": 4, "threads": threads, "on_error": "skip"}
    options["decode"] = {"jpg": decode.Image(16, "random"), "cls": int}
    batches = list(dataset.stream(columns=True, **options))
    assert [x["cls"].tolist() for x in batches] == [[0, 1, 2, 3], [4, 6, 7], [8, 9]]
    for columns, samples in zip(batches, dataset.stream(**options), strict=True):
        assert columns["jpg"].flags.c_contiguous and columns["jpg"].flags.owndata
        assert np.array_equal(columns["jpg"], [x["jpg"] for x in samples])
        assert columns["__key__"] == [x["__key__"] for x in samples]
    uneven = next(dataset.stream(columns=True, batch_size=2, decode={"jpg": True}))
    assert [x.shape for x in uneven["jpg"]] == [(40, 48, 3), (48, 57, 3)]
    assert uneven["cls"][1] == b"1" and isinstance(uneven["cls"], ultar.Column)


def test_threads_that_begin_several_pictures_give_the_same_rows_and_faults(tmp_path):
    members = {}
    for i in range(40):
        picture = saved(scene(90 + i, 70), "PNG" if i % 7 == 3 else "JPEG")
        # This one has a sound header, so it fails only once its pixels are decoded.
        members[f"{i:02d}.jpg"] = picture[:-300] + b"\xff\xd9" if i == 5 else picture
        members[f"{i:02d}.cls"] = b"none" if i in (5, 9) else b"%d" % i
    dataset = ultar.Dataset(write_tar(tmp_path / "a.tar", members))
    decoders = {"jpg": decode.Image(16, crop="random", flip=True), "cls": int}
    options = {"decode": decoders, "batch_size": 20, "columns": True}

    def pixels(threads):
        batches = list(dataset.stream(**options, threads=threads, on_error="skip"))
        assert [x for batch in batches for x in batch["cls"]] == sorted({*range(40)} - {5, 9})
        return np.concatenate([batch["jpg"] for batch in batches])

    assert np.array_equal(pixels(2), pixels(0))
    with pytest.raises(ultar.DecodeError, match=r"'jpg' of the key '05'.* ends before"):
        next(dataset.stream(**options, threads=2))
