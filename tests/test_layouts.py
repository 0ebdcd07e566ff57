"""Small copies of well-known datasets go from their files, as published, to decoded batches.

In each test, the lines that a user writes stand between the blank lines.
"""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ultar_dataloader as ultar
from media_support import encoded_sound, frame_numbers, saved, scene, tone, wav_of, write_video
from support import write_tar
from ultar_dataloader import decode


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_gzipped(name, members):
    with tarfile.open(name, "w:gz") as archive:
        for path, payload in members.items():
            info = tarfile.TarInfo(path)
            info.size = len(payload)
            archive.addfile(info, io.BytesIO(payload))


def write_zip(name, members):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, payload in members.items():
            archive.writestr(path, payload)


def hertz_of(samples, rate=16_000):
    return round(np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples))


def test_librispeech_has_a_transcript_for_each_chapter_among_its_recordings():
    pandas = pytest.importorskip("pandas")
    flac, members = encoded_sound("flac", "flac", 16_000), {"LibriSpeech/README.TXT": b"About"}
    for chapter in ("19-198", "26-495"):
        start = f"LibriSpeech/dev-clean/{chapter.replace('-', '/')}/{chapter}"
        members |= {f"{start}-{n:04d}.flac": flac for n in range(2)}
        lines = (f"{chapter}-{n:04d} LINE {n} OF {chapter}\n" for n in range(2))
        members[f"{start}.trans.txt"] = "".join(lines).encode()
    write_gzipped("dev-clean.tar.gz", members)

    chapters = ultar.Dataset("dev-clean.tar.gz", fields=["trans.txt"])
    lines = b"".join(row.get("trans.txt", b"") for row in chapters).decode().splitlines()
    table = pandas.DataFrame([line.split(" ", 1) for line in lines], columns=["flac", "text"])
    speech = ultar.Dataset.from_table(table).attach(ultar.Dataset("dev-clean.tar.gz"), on="flac")
    batch = next(speech.stream(batch_size=4, columns=True, decode={"flac": decode.Audio(16_000)}))

    assert batch["flac"].shape == (4, 16_000) and hertz_of(batch["flac"][3]) == 440
    assert batch["text"][3] == b"LINE 1 OF 26-495"


def test_common_voice_names_its_clips_by_their_base_names():
    mp3 = encoded_sound("mp3", "libmp3lame")
    write_gzipped(
        "en.tar.gz", {f"cv-corpus/en/clips/common_voice_en_{n}.mp3": mp3 for n in range(5)}
    )
    rows = "".join(f'c{n}\tcommon_voice_en_{n}.mp3\tShe said "{n}".\t2\n' for n in (4, 1))
    Path("train.tsv").write_text("client_id\tpath\tsentence\tup_votes\n" + rows)

    speech = ultar.Dataset.from_table("train.tsv").attach(ultar.Dataset("en.tar.gz"), on="path")
    decoders = {"path": decode.Audio(16_000), "sentence": bytes.decode}
    batch = next(speech.stream(batch_size=2, columns=True, pad=True, decode=decoders))

    assert batch["path"].shape == (2, 16_000) and hertz_of(batch["path"][0]) == 440
    assert list(batch["sentence"]) == ['She said "4".', 'She said "1".']


def test_sa_1b_is_gzip_under_the_name_of_a_tar_with_its_pairs_apart():
    for shard in range(2):
        numbers = range(3 * shard, 3 * shard + 3)
        members = {f"./sa_{n}.jpg": saved(scene(60 + n, 40, n)) for n in numbers}
        members |= {f"./sa_{n}.json": b'{"image": {"image_id": %d}}' % n for n in reversed(numbers)}
        write_gzipped(f"sa_{shard:06d}.tar", members)

    pictures = ultar.Dataset("sa_{000000..000001}.tar")
    decoders = {"jpg": decode.Image(32, crop="center"), "json": json.loads}
    batch = next(pictures.stream(shuffle=True, batch_size=6, columns=True, decode=decoders))

    ids = [x["image"]["image_id"] for x in batch["json"]]
    assert sorted(ids) == list(range(6))
    for n, pixels in zip(ids, batch["jpg"], strict=True):
        assert np.array_equal(pixels, decoders["jpg"](saved(scene(60 + n, 40, n))))


def test_openvid_has_captions_in_a_table_and_videos_in_zips():
    for part, frame_count in enumerate((10, 30)):
        film = write_video(Path("film.mp4"), frame_count)
        name = f"OpenVid_part{part}"
        write_zip(f"{name}.zip", {f"{name}/-x_{part}.5_0to9.mp4": film})
    rows = '-x_1.5_0to9.mp4,"Long, and striped"\n-x_0.5_0to9.mp4,Short\n'
    Path("OpenVid-1M.csv").write_text("video,caption\n" + rows)

    table = ultar.Dataset.from_table("OpenVid-1M.csv")
    videos = table.attach(ultar.Dataset("OpenVid_part*.zip"), on="video")
    decoders = {"video": decode.Clip(2, start="center"), "caption": bytes.decode}
    batch = next(videos.stream(batch_size=2, columns=True, decode=decoders))

    assert [frame_numbers(clip) for clip in batch["video"]] == [[14, 15], [4, 5]]
    assert list(batch["caption"]) == ["Long, and striped", "Short"]


def test_llava_has_conversations_about_one_picture_or_none():
    write_zip("images.zip", {f"00453/{n}.jpg": saved(scene(50 + n, 40, n)) for n in range(3)})
    turns = [[{"from": "human", "value": f"Question {n}"}] for n in range(4)]
    talks = [{"id": str(n), "conversations": x} for n, x in enumerate(turns)]
    for talk, n in zip(talks, (2, 0, 2), strict=False):
        talk["image"] = f"00453/{n}.jpg"
    Path("llava.json").write_text(json.dumps(talks, indent=2))

    table = ultar.Dataset.from_table("llava.json", key="id")
    dataset = table.attach(ultar.Dataset("images.zip"), on="image")
    decoders = {"image": decode.Image(), "conversations": json.loads}
    batch = next(dataset.stream(batch_size=4, decode=decoders))

    assert [x["conversations"] for x in batch] == turns
    assert [x["image"].shape[1] for x in batch[:3]] == [52, 50, 52]
    assert "image" not in batch[3]


def test_a_nemo_manifest_has_spans_of_long_recordings():
    recording = np.concatenate([tone(16_000, hertz=x) for x in (200, 400, 600)])
    write_tar(Path("audio_0.tar"), {"talk.wav": wav_of(16_000, recording)})
    write_tar(Path("audio_1.tar"), {"other.wav": wav_of(16_000, recording[::-1])})
    spans = [("talk.wav", 2.0, 1.0), ("talk.wav", 1.25, 0.5), ("other.wav", 2.0, 1.0)]
    cuts = [dict(zip(("audio_filepath", "offset", "duration"), x, strict=True)) for x in spans]
    Path("manifest.json").write_text("".join(json.dumps(x | {"text": "ah"}) + "\n" for x in cuts))

    table, recordings = ultar.Dataset.from_table("manifest.json"), ultar.Dataset("audio_[0..1].tar")
    speech = table.attach(recordings, on="audio_filepath", start="offset", seconds="duration")
    batch = next(speech.stream(batch_size=3, decode={"audio_filepath": decode.Audio(16_000)}))

    sounds = [x["audio_filepath"] for x in batch]
    assert [(len(x), hertz_of(x)) for x in sounds] == [(16_000, 600), (8000, 400), (16_000, 200)]
