"""Reading with few open files, without io_uring, and without the right to write."""

import errno
import resource
import shutil
import tempfile
from pathlib import Path

import pytest
from fault_support import output_of, python, under

import ultar_dataloader as ultar
from sandboxes import refusing_io_uring
from support import write_numbered

EVERY_READ = """
    data, io = sys.argv[1:3]
    rows = ultar.Dataset(data, io=io)
    everything = list(range(len(rows)))
    assert sorted(numbers_of(rows.stream(shuffle=True))) == everything
    assert numbers_of(rows.take(everything)) == everything
    assert numbers_of(rows.get_many(f"{n:06d}" for n in everything)) == everything
    left, right = (ultar.Dataset(data, fields=field, io=io) for field in ("json", "txt"))
    joined = left.join(right)
    assert sorted(numbers_of(joined.stream(shuffle=True))) == everything
    assert sorted(numbers_of(ultar.mix([rows], limit=len(rows)))) == everything
    script = '''
        local loader, utix = require("ultar.loader"), require("ultar.utix")
        return { init_ctx = function(_, _, config) return config end, row_generator = function(ctx)
          for path in require("ultar.scandir").open(ctx.data):iter() do
            if path:match("%.tar$") then
              local file = loader:open_file(path)
              for row in utix.open(path .. ".utix"):iter() do
                loader:add_entry(file, "txt", row.offset + row.offsets[1], row.sizes[1])
                loader:finish_row()
              end
              loader:close_file(file)
            end
          end
        end }
    '''
    print(sum(1 for _ in ultar.DataLoader(script, {"data": data}, io=io)))
"""


def test_every_way_of_reading_makes_do_with_few_open_files(data, backend):
    limit = under(resource.RLIMIT_NOFILE, 64)
    assert output_of(python(EVERY_READ, data, backend), **limit) == "600"


def test_with_no_file_to_spare_a_read_says_so_and_later_works(data, backend):
    code = """
        import contextlib
        rows = ultar.Dataset(sys.argv[1], io=sys.argv[2])
        for read in (lambda: [rows[7]], lambda: [rows.get("000407")], lambda: list(rows)):
            spare = []
            with contextlib.suppress(OSError):
                while True:
                    spare.append(os.open(os.devnull, os.O_RDONLY))
            while True:
                try:
                    print(numbers_of(read())[-1])
                    break
                except (ultar.UltarError, OSError) as error:
                    assert "ulimit -n" in str(error) or "open files" in str(error), error
                    os.close(spare.pop())
            for descriptor in spare:
                os.close(descriptor)
    """
    limit = under(resource.RLIMIT_NOFILE, 64)
    assert output_of(python(code, data, backend), **limit).split() == ["7", "407", "599"]


def test_where_io_uring_is_refused_auto_reads_on_and_uring_says_why(data):
    code = """
    try:
        ultar.Dataset(data, io="uring")[0]
    except ultar.UltarError as error:
        print(error)
    """
    sandbox = refusing_io_uring(errno.EPERM)
    count, message = output_of(python(EVERY_READ + code, data, "auto"), preexec_fn=sandbox).split(
        "\n"
    )
    assert count == "600"
    assert "io_uring" in message
    assert "threads" in message


@pytest.fixture
def public_folder():
    """Read-only files in a place that, unlike `tmp_path`, other users can reach."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_numbered(folder / "bare", [3])
        ultar.index(write_numbered(folder / "indexed", [3]), keys=True)
        (folder / "labels.csv").write_text("key,label\n000001,cat\n")
        for path in [*folder.rglob("*"), folder]:
            path.chmod(0o555)
        yield folder


def test_with_nowhere_to_write_reading_works_and_writing_names_the_place(public_folder, tmp_path):
    code = """
        folder, writable = sys.argv[1:]

        def attempt(folder):
            os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
            rows = ultar.Dataset(f"{folder}/indexed")
            assert numbers_of([rows.get("000001"), *rows.join(rows, prefer="left")]) == [1, 0, 1, 2]
            for write in (
                lambda: ultar.Dataset(f"{folder}/bare"),
                lambda: ultar.index(f"{folder}/bare"),
                lambda: rows.join(f"{folder}/labels.csv"),
            ):
                try:
                    write()
                except ultar.UltarError as error:
                    print(error, *getattr(error, "__notes__", ()))

        # This imports all that is needed while the interpreter's own files can still be read.
        attempt(writable)
        if os.geteuid() == 0:
            os.setuid(65534)
        attempt(folder)
    """
    writable = shutil.copytree(public_folder, tmp_path / "copy")
    for path in [*writable.rglob("*"), writable]:
        path.chmod(0o755)
    messages = output_of(python(code, public_folder, writable)).splitlines()
    assert [str(public_folder) in message for message in messages] == [True] * 3
    for message, way_out in zip(messages, ["index_dir", "out_dir", "XDG_CACHE_HOME"], strict=True):
        assert way_out in message
