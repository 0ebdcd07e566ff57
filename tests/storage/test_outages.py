"""A server or a disk that fails costs no row, whatever `on_error` says."""

import contextlib
import errno
import os

import pytest
from remote_support import Reset, Status, is_payload

import ultar_dataloader as ultar
from support import numbers_of, write_numbered, write_tar
from ultar_dataloader import decode

pytestmark = pytest.mark.usefixtures("cache")

ONCE = {"max_retries": 0}


@pytest.fixture
def remote(http, tmp_path):
    ultar.index(local := write_numbered(tmp_path / "local", [12], padding=50_000))
    http.upload(local)
    return ultar.Dataset(http.url, storage_options=ONCE)


def failing(fault):
    return lambda x: fault if is_payload(x) else None


@pytest.mark.parametrize(
    "fault", [Status(403), Status(404), Status(500), Reset()], ids=["403", "404", "500", "reset"]
)
@pytest.mark.parametrize(
    "options",
    [{"on_error": "skip"}, {"on_error": "replace", "threads": 2, "transform": dict}],
    ids=["skip", "replace"],
)
def test_a_stream_stops_at_an_outage_and_then_gives_each_row_once(remote, http, fault, options):
    stream = remote.stream(budget_bytes=100_000, **options)
    seen = [next(stream)]
    http.proxy.rule = failing(fault)
    with pytest.raises(ultar.UltarError, match="on_error does not apply") as caught:
        seen.extend(stream)
    assert caught.value.path == f"{http.url}0000.tar" and caught.value.remedy
    http.proxy.rule = None
    seen.extend(stream)
    assert numbers_of(seen) == [*range(12)] and stream.failures == []


def test_columns_stop_at_an_outage(remote, http):
    http.proxy.rule = failing(Status(403))
    with pytest.raises(ultar.UnavailableError):
        list(remote.stream(on_error="skip", batch_size=4, columns=True))


@pytest.mark.parametrize("wrapper", [None, ultar.Skip, KeyError])
def test_an_outage_of_a_dataset_that_a_transform_reads_is_raised(remote, http, numbered, wrapper):
    def transform(sample):
        try:
            return remote[0]
        except ultar.UltarError:
            if wrapper:
                raise wrapper from None
            raise

    http.proxy.rule = failing(Status(500))
    expected = KeyError if wrapper is KeyError else ultar.UnavailableError
    with pytest.raises(expected):
        list(numbered(3).stream(transform=transform, on_error="skip"))


@pytest.mark.parametrize("place", ["transform", "decode"])
@pytest.mark.parametrize(
    "error", [OSError(errno.EIO, "a disk"), OSError(errno.ESTALE, "NFS"), TimeoutError()], ids=repr
)
def test_the_storage_of_the_users_own_code_may_fail_too(numbered, place, error):
    def fail(_):
        raise error

    options = {place: fail if place == "transform" else {"txt": fail}}
    with pytest.raises(OSError) as caught:
        list(numbered(3).stream(on_error="skip", **options))
    assert caught.value is error


def test_a_transform_may_judge_its_own_servers_and_a_missing_file_is_the_rows_fault(numbered):
    def transform(sample):
        if sample["__key__"] == "000000":
            try:
                raise ConnectionRefusedError
            except OSError:
                raise ultar.Skip from None
        return os.stat("/absent/label") if sample["__key__"] == "000001" else sample

    assert numbers_of(numbered(3).stream(transform=transform, on_error="skip")) == [2]


def test_bad_rows_are_skipped_by_a_loop_that_goes_on_in_the_handler_of_an_outage(remote, http):
    stream = remote.stream(transform=lambda x: 1 / int(x["__key__"]), on_error="skip")
    http.proxy.rule = failing(Status(500))
    try:
        next(stream)
    except ultar.UnavailableError:
        http.proxy.rule = None
        assert len(list(stream)) == 11
    assert [x.row for x in stream.failures] == [0]


def test_a_library_that_takes_an_outage_for_the_end_of_a_file_gives_no_short_sample(remote, http):
    def transform(sample):
        with contextlib.suppress(Exception):
            return sample["txt"].read()
        return b""

    stream = remote.stream(decode={"txt": decode.file}, transform=transform, on_error="skip")
    next(stream)
    http.proxy.rule = failing(Status(403))
    with pytest.raises(ultar.UnavailableError, match="denied"):
        next(stream)


def test_a_clip_gives_up_at_its_first_failed_read_and_does_not_blame_the_sample(
    http, tmp_path, capfd
):
    media = pytest.importorskip("media_support")
    video = media.write_video(tmp_path / "a.mp4", 60)
    ultar.index(write_tar(tmp_path / "local/0.tar", {"0.mp4": video}))
    http.upload(tmp_path / "local")
    dataset = ultar.Dataset(http.url + "0.tar", storage_options=ONCE)
    middle = len(video) // 2
    http.proxy.rule = lambda x: Status(403) if is_payload(x) and middle in range(*x.range) else None
    stream = dataset.stream(decode={"mp4": decode.Clip(60, start=0)}, on_error="skip")
    with pytest.raises(ultar.UnavailableError, match="denied"):
        next(stream)
    # The engine tries its route, and then Python.
    assert [x.status for x in http.proxy.log].count(403) <= 2 and not capfd.readouterr().err
    http.proxy.rule = None
    assert media.frame_numbers(next(stream)["mp4"]) == [*range(60)]


@pytest.mark.parametrize("has_read", [False, True])
def test_a_disk_that_is_unmounted_costs_no_row(tmp_path, has_read):
    ultar.index(folder := write_numbered(tmp_path / "disk", [3, 3]))
    stream = (dataset := ultar.Dataset(folder)).stream(on_error="skip")
    if has_read:
        dataset[0]
    away = folder.rename(tmp_path / "away")
    with pytest.raises(ultar.DataError, match="cannot be opened"):
        list(stream)
    away.rename(folder)
    assert numbers_of(stream) == [*range(6)]
