"""All readers of a process share its descriptors, and running out is never called damage."""

import resource

import pytest
from fault_support import output_of, python, under

import ultar_dataloader as ultar
from support import write_numbered


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = write_numbered(tmp_path_factory.mktemp("wide"), [1] * 600)
    ultar.index(folder, keys=True)
    return folder


def test_hundreds_of_idle_datasets_leave_room_for_the_next(wide):
    code = """
        shards = [f"{sys.argv[1]}/{n:04d}.tar" for n in range(600)]
        datasets = [ultar.Dataset(shard) for shard in shards]
        assert numbers_of(dataset[0] for dataset in datasets) == list(range(600))
        assert numbers_of(x.get(f"{n:06d}") for n, x in enumerate(datasets)) == list(range(600))
        assert numbers_of(ultar.Dataset(sys.argv[1])) == list(range(600))
    """
    output_of(python(code, wide), **under(resource.RLIMIT_NOFILE, 1024))


def test_sixteen_threads_read_within_64_descriptors(wide):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        dataset = ultar.Dataset(sys.argv[1])
        with ThreadPoolExecutor(16) as pool:
            assert numbers_of(pool.map(dataset.__getitem__, range(600))) == list(range(600))
    """
    output_of(python(code, wide), **under(resource.RLIMIT_NOFILE, 64))


def test_a_process_without_descriptors_is_told_so_and_can_go_on(wide):
    code = """
        import contextlib
        dataset, held = ultar.Dataset(sys.argv[1]), []
        stream = dataset.stream(on_error="replace")
        for read in (lambda: dataset[7], lambda: next(stream)):
            with contextlib.suppress(OSError):
                while True:
                    held.append(os.dup(0))
            try:
                read()
            except Exception as error:
                print(type(error).__name__, error)
        os.closerange(held[0], held[-1] + 1)
        assert numbers_of([dataset[7], next(stream)]) == [7, 0]
    """
    lines = output_of(python(code, wide), **under(resource.RLIMIT_NOFILE, 64)).splitlines()
    assert len(lines) == 2
    assert all("ulimit" in line and "Damaged" not in line for line in lines), lines
