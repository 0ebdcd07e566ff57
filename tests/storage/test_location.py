"""A folder and a bucket behave alike behind `Location`."""

import io
import pickle

import pytest
from remote_support import Status

from ultar_dataloader.storage.location import locate_given
from ultar_dataloader.storage.storage import Storage


@pytest.fixture(params=["folder", "bucket"])
def top(request, tmp_path):
    if request.param == "folder":
        return locate_given(tmp_path / "top", Storage())
    bucket = request.getfixturevalue("s3")
    return locate_given(bucket.url + "top", Storage(storage_options=bucket.options))


def test_what_is_written_is_listed_and_read(top):
    assert (top.names(), top.files(), (top / "a").exists()) == ([], {}, False)
    (top / "a").write(b"0123456789")
    (top / "b/c").write(io.BytesIO(b"abc"))

    assert sorted(top.names()) == ["a", "b"]
    assert {name: found.size for name, found in top.files().items()} == {"a": 10, "b/c": 3}
    assert (top / "b" / "c").read() == b"abc"
    assert [(top / "a").read_range(x, 4) for x in (2, 8, 20)] == [b"2345", b"89", b""]
    with (top / "a").open() as file:
        file.seek(7)
        assert file.read() == b"789"


def test_a_block_that_raises_leaves_the_old_content(top):
    (top / "a").write(b"old")
    with pytest.raises(KeyError), (top / "a").replacing() as file:
        file.write(b"new")
        raise KeyError
    assert (top.names(), (top / "a").read()) == (["a"], b"old")


def test_our_own_replacement_is_read_at_once(top):
    (top / "a").write(b"old")
    (top / "a").open().close()
    stamp = (top / "a").stamp()
    (top / "a").write(b"newer")
    with (top / "a").open() as file:
        assert file.read() == b"newer"
    assert (top / "a").stamp() != stamp


def test_only_the_first_to_create_a_file_succeeds(top):
    (top / "a").create(b"first")
    with pytest.raises(FileExistsError):
        (top / "a").create(b"first")
    with top.draft() as draft:
        draft.write(b"second")
        with pytest.raises(FileExistsError):
            (top / "a").create(draft)
        (top / "b").create(draft)
    assert {name: (top / name).read() for name in top.names()} == {"a": b"first", "b": b"second"}


def test_a_creation_whose_answer_was_lost_has_succeeded(s3):
    def lose_the_answer(exchange):
        s3.proxy.rule = None
        s3.put("a", b"mine")
        return Status(500)

    s3.proxy.rule = lose_the_answer
    locate_given(s3.url + "a", Storage(storage_options=s3.options)).create(b"mine")
    assert [x.status for x in s3.proxy.log if x.method == "PUT"] == [500, 412]


def test_removing_what_is_absent_is_no_error(top):
    (top / "a").write(b"")
    for _ in range(2):
        (top / "a").remove()
    with pytest.raises(FileNotFoundError):
        (top / "a").stat()


def test_a_location_can_be_pickled(top):
    (top / "a").write(b"content")
    assert pickle.loads(pickle.dumps(top / "a")).read() == b"content"


def test_a_web_server_is_refused_before_anything_is_written(http):
    with pytest.raises(PermissionError, match="cannot be written to"):
        locate_given(http.url, Storage()).check_writable()
    assert not http.proxy.log
