"""What `import ultar_dataloader` gives, and what it costs."""

import pickle
from importlib import resources

import pytest
from reading_support import run_python

import ultar_dataloader as ultar
from support import write_numbered

ERRORS = [
    "AmbiguousKeyError",
    "CheckpointError",
    "DamagedIndexError",
    "DamagedShardError",
    "DamagedStoreError",
    "DataError",
    "DecodeError",
    "FieldClashError",
    "MissingIndexError",
    "MissingKeyIndexError",
    "MissingMetadataError",
    "PackError",
    "RankError",
    "SampleError",
    "ScriptError",
    "StaleIndexError",
    "StoreError",
    "TableError",
    "UnavailableError",
    "VersionError",
]
OTHERS = [
    "Bins",
    "Buckets",
    "Column",
    "DataLoader",
    "Dataset",
    "Failure",
    "LoadedRow",
    "Mix",
    "Padded",
    "Report",
    "ShardWriter",
    "Skip",
    "Stream",
    "decode",
    "index",
    "merge_states",
    "mix",
    "rng",
    "tokenize",
]


def test_the_public_names_are_these_and_are_documented():
    assert sorted(ultar.__all__) == sorted([*ERRORS, *OTHERS, "UltarError", "UltarWarning"])
    assert [name for name in ultar.__all__ if not getattr(ultar, name).__doc__] == []


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_is_an_ultar_error_that_can_leave_a_worker(name):
    error = pickle.loads(pickle.dumps(getattr(ultar, name)("the message")))
    assert isinstance(error, ultar.UltarError)
    assert (type(error).__name__, str(error)) == (name, "the message")


def test_the_package_is_marked_as_typed():
    assert (resources.files(ultar) / "py.typed").is_file()


def test_importing_and_reading_load_no_heavy_package(tmp_path):
    code = """
        assert len(list(ultar.Dataset(sys.argv[1]))) == 2
        heavy = {"dask", "lupa", "numpy", "pycurl", "tarfile", "torch", "torchdata", "zstandard"}
        print(heavy & sys.modules.keys())
    """
    assert run_python(code, write_numbered(tmp_path, [2])) == "set()"


def test_importing_leaves_out_what_only_some_calls_need():
    slow = {"argparse", "asyncio", "concurrent", "decimal", "filelock", "tempfile", "tqdm"}
    slow |= {"hashlib", "logging", "shutil"}
    own = {f"ultar_dataloader.{x}" for x in ("cli", "export", "store.objects", "joins", "versions")}
    assert (slow | own) & set(run_python("print(*sys.modules)").split()) == set()
