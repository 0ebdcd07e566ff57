"""Fixtures and settings for all tests."""

import functools
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

import ultar_dataloader as ultar
from support import CORPUS, run_index, write_numbered, write_tar

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell starts its background jobs with Ctrl-C ignored, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# These libraries read their addresses once, when they are imported. Nothing listens on this one.
os.environ |= dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), "127.0.0.1:9")
os.environ |= {"HF_ENDPOINT": "http://127.0.0.1:9", "HF_HUB_DISABLE_TELEMETRY": "1"}

# Tests start hundreds of processes, and in each the threads of numpy's BLAS would spin for a while.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

LONG_PLACES = (
    *("tests/nfs/", "tests/pytorch/test_training.py", "tests/test_manual.py", "tests/adapters/"),
    *("tests/pytorch/test_process_groups.py", "tests/benchmarks/"),
)
"""Their tests start frameworks or guests, and get more time."""

FULL_PLACES = (
    *LONG_PLACES,
    "tests/pytorch/",
    *("tests/viewer/test_browser.py", "tests/viewer/test_mount.py"),
    *("tests/storage/test_real_servers.py", "tests/storage/test_executors.py"),
    *("tests/export/test_export_energon.py", "tests/export/test_export_dali_wids.py"),
    *("tests/faults/test_stopped_writers.py", "tests/faults/test_long_runs.py"),
    *("tests/faults/test_interrupted_epochs.py", "tests/faults/test_open_files.py"),
    "tests/storage/test_logins.py",
)

FIRST_PLACES = (*FULL_PLACES, "tests/stream/test_model.py", "tests/storage/", "tests/faults/")
"""Slow files start first, in this order, so that no worker is left alone with one at the end."""


def pytest_ignore_collect(collection_path, config):
    """Their imports alone take longer than most files' tests."""
    if config.option.markexpr == "not full" and collection_path.is_relative_to(config.rootpath):
        return str(collection_path.relative_to(config.rootpath)).startswith(FULL_PLACES) or None
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(FULL_PLACES) or "moto_client" in item.fixturenames:
            item.add_marker("full")
        if item.nodeid.startswith(LONG_PLACES) and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(300))
    items.sort(key=lambda item: [not item.nodeid.startswith(x) for x in FIRST_PLACES])


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    """A purge empties caches, and shared fixtures purge too."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.getbasetemp() / "cache")


@pytest.fixture(autouse=True)
def _own_surroundings(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.delenv("WORLD_SIZE", raising=False)


@pytest.fixture(scope="session", params=["uring", "threads"])
def backend(request, tmp_path_factory):
    """Each back end that can run here."""
    shard = write_tar(tmp_path_factory.mktemp("probe") / "a.tar", [("a.x", b"")])
    result = run_index(shard, "--io", request.param)
    if "io_uring cannot run" in result.stderr:
        pytest.skip(result.stderr)
    return request.param


@pytest.fixture(scope="session")
def corpus():
    if not CORPUS.is_dir():
        pytest.skip("the corpus of public tars is not beside the repository")
    return CORPUS


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """Gives a dataset of that many rows, in up to three shards."""

    @functools.cache
    def make(row_count, *, prefix="", padding=0):
        counts = [row_count // 2, row_count // 3, row_count - row_count // 2 - row_count // 3]
        folder = tmp_path_factory.mktemp("numbered")
        write_numbered(folder, filter(None, counts), prefix=prefix, padding=padding)
        return ultar.Dataset(folder)

    return make
