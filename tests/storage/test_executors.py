"""`index(executor=...)`."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pytest
from remote_support import Status

import ultar_dataloader as ultar
from support import BINARY, REPOSITORY, write_numbered

EXAMPLES = REPOSITORY / "examples" / "clusters"
OPTIONS = {"keys": True, "meta_rule": ".json:.n"}


def files_in(folder):
    return {str(x.relative_to(folder)): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def without_places(reports):
    return [{k: v for k, v in x.items() if k not in ("index", "bytes_read")} for x in reports]


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=3, **options) as local,
        distributed.Client(local) as client,
    ):
        yield client


@pytest.mark.parametrize("kind", ["threads", "processes"])
def test_any_executor_gives_what_one_process_gives(tmp_path, monkeypatch, kind):
    write_numbered(tmp_path / "data/a", [3, 300])
    write_numbered(tmp_path / "data/{b}", [5], prefix="b")
    (tmp_path / "data/bad.tar").write_bytes(b"no tar" * 200)
    executor = ThreadPoolExecutor(2)
    if kind == "processes":
        executor = ProcessPoolExecutor(2, get_context("spawn"), os.chdir, ["/"])
    monkeypatch.chdir(tmp_path)
    reports = []
    for out_dir, each in (("one", None), ("many", executor)):
        with pytest.warns(ultar.UltarWarning, match=r"skipped: 1\n.*bad\.tar"):
            made = ultar.index("data", out_dir=out_dir, executor=each, skip_damaged=True, **OPTIONS)
        reports.append([x | {"error": bool(x["error"])} for x in without_places(made)])
    executor.shutdown()
    assert reports[0] == reports[1]
    assert made[0]["index"] == "many/a/0000.tar.utix"
    assert files_in(tmp_path / "one") == files_in(tmp_path / "many")


def test_a_dask_worker_may_be_killed_and_a_second_run_does_only_the_rest(cluster, http, tmp_path):
    http.upload(write_numbered(tmp_path / "data", [20] * 12))
    url = http.url + "{0000..0011}.tar"
    ultar.index(url, out_dir=tmp_path / "one", **OPTIONS)

    victim, once = min(cluster.run(os.getpid).values()), threading.Lock()

    def kill_midway(exchange):
        if exchange.path == "/0005.tar" and once.acquire(blocking=False):
            os.kill(victim, signal.SIGKILL)

    def run():
        executor = cluster.get_executor()
        return ultar.index(url, out_dir=tmp_path / "many", executor=executor, **OPTIONS)

    http.proxy.rule, http.proxy.delay = kill_midway, 0.05
    assert [x["rows"] for x in run()] == [20] * 12
    assert once.locked() and victim not in cluster.run(os.getpid).values()
    assert files_in(tmp_path / "one") == files_in(tmp_path / "many")

    (tmp_path / "many/0007.tar.utix").unlink()
    assert [x["status"] for x in run()] == ["current"] * 7 + ["indexed"] + ["current"] * 4
    assert files_in(tmp_path / "one") == files_in(tmp_path / "many")


def test_a_bucket_is_indexed_by_a_cluster(cluster, s3, tmp_path):
    s3.upload(write_numbered(tmp_path, [4] * 5))
    ultar.index(s3.url, executor=cluster.get_executor(), storage_options=s3.options, **OPTIONS)
    ultar.index(tmp_path, **OPTIONS)
    assert all(s3.get(path.name) == path.read_bytes() for path in tmp_path.glob("ultar.*"))
    dataset = ultar.Dataset(s3.url, build_index=False, storage_options=s3.options)
    assert dataset.index_of("000013") == 13


def test_an_executor_that_fails_leaves_no_manifest(tmp_path):
    executor = ThreadPoolExecutor(1)
    executor.shutdown()
    with pytest.raises(RuntimeError, match="shutdown"):
        ultar.index(write_numbered(tmp_path, [1, 1]), executor=executor)
    assert len(list(tmp_path.iterdir())) == 2


def test_the_dask_example_runs(tmp_path):
    pytest.importorskip("distributed")
    command = [sys.executable, EXAMPLES / "index_with_dask.py", write_numbered(tmp_path, [2, 3])]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "5 rows in 2 shards\n"


def test_the_slurm_example_submits_commands_that_index_everything(tmp_path):
    """In Slurm's place, a script runs each task at once, and loses the second."""
    sbatch = tmp_path / "sbatch"
    sbatch.write_text(
        '#!/bin/bash\nif [[ $1 != --parsable ]]; then exec sh -c "${@: -1}"; fi\n'
        'for i in 1 3; do SLURM_ARRAY_TASK_ID=$i sh -c "${@: -1}" >&2; done; echo 7\n'
    )
    sbatch.chmod(0o755)
    folder = write_numbered(tmp_path / "my data", [1] * 6)
    path = os.pathsep.join([str(tmp_path), str(BINARY.parent), os.environ["PATH"]])
    command = ["bash", EXAMPLES / "index_with_slurm.sh", folder, "3"]
    result = subprocess.run(
        command, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert result.stdout.startswith("2 indexed, 4 current")
    assert ultar.Dataset(folder, build_index=False).index_of("000005") == 5


def _lengths(samples):
    return [{"length": len(sample["txt"])} for sample in samples]


@pytest.mark.full
def test_derive_writes_to_a_bucket_and_finds_its_results_there(s3, tmp_path):
    dataset = ultar.Dataset(write_numbered(tmp_path / "data", [4, 5]))
    with ThreadPoolExecutor(2) as pool:
        dataset.derive(_lengths, s3.url + "out", executor=pool, storage_options=s3.options)
    s3.proxy.log.clear()
    derived = dataset.derive(_lengths, s3.url + "out/", storage_options=s3.options)
    assert {x.method for x in s3.proxy.log} == {"GET"}
    assert [int(x["length"]) for x in derived] == [len(x["txt"]) for x in dataset]


def test_dasks_workers_get_the_login(cluster, http, tmp_path):
    http.upload(write_numbered(tmp_path / "data", [2, 2]))
    http.proxy.rule = lambda x: None if x.headers.get("x-api-key") == "mine" else Status(403)
    url, remote = http.url + "000{0..1}.tar", {"storage_options": {"X-Api-Key": "mine"}}
    executor = cluster.get_executor()
    ultar.index(url, out_dir=tmp_path / "indexes", executor=executor, **remote)
    dataset = ultar.Dataset(url, index_dir=tmp_path / "indexes", **remote)
    derived = dataset.derive(
        lambda samples: [{"twice": 2 * x["txt"]} for x in samples],
        tmp_path / "out",
        executor=executor,
    )
    assert derived[3]["twice"] == b"row 3row 3"
