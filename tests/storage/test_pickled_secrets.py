"""No pickle holds a secret, and yet the user's own workers get them."""

import copy
import functools
import gc
import multiprocessing
import pickle
from concurrent.futures import Executor, Future, ProcessPoolExecutor

import pytest
from remote_support import Status

import ultar_dataloader as ultar
from support import REPOSITORY, numbers_of, write_numbered
from ultar_dataloader.util import sealed

pytestmark = pytest.mark.usefixtures("cache")

ROWS = [*range(6)]
KEYS = {"key": "MINE", "secret": "hunter2", "token": "hunter3"}
SCRIPT = REPOSITORY / "examples" / "lua" / "read_shard.lua"


@pytest.fixture
def cloud(http, tmp_path):
    """It wants a key called MINE, or the word in any header or query."""
    ultar.index(folder := write_numbered(tmp_path / "local", [6]))
    http.upload(folder, "bucket/")
    (http.folder / "bucket/t.csv").write_text("key,n\n000001,1\n")

    def rule(exchange):
        said = f"{exchange.headers} {exchange.query}"
        is_known = any(x in said for x in ("=MINE/", "hunter", "bWU6aHVudGVyMg=="))
        return None if is_known else Status(403)

    http.proxy.rule = rule
    return http.proxy


def keys_of(**keys):
    return keys


def openings(url):
    web, azure = f"{url}/bucket/0000.tar", {"endpoint": url, "account_name": "a"}
    provider = functools.partial(keys_of, token="hunter2")
    return {
        "keys": ("s3://bucket/0000.tar", KEYS | {"endpoint": url}),
        "token": ("gs://bucket/0000.tar", {"token": "hunter2", "endpoint": url}),
        "provider": ("gs://bucket/0000.tar", {"credential_provider": provider, "endpoint": url}),
        "signature": ("az://bucket/0000.tar?sr=c&sig=hunter2", azure),
        "connection": (
            "az://bucket/0000.tar",
            {"connection_string": f"BlobEndpoint={url};SharedAccessSignature=sig=hunter2"},
        ),
        "password": (web.replace("//", "//me:hunter2@"), {}),
        "query": (f"{web}?apikey=hunter2", {}),
        "header": (web, {"X-Api-Key": "hunter2"}),
        "proxy": (web, {"proxy_url": url.replace("//", "//me:hunter2@"), "proxy_excludes": "x"}),
    }


def opened(cloud, kind):
    url, options = openings(cloud.url)[kind]
    return ultar.Dataset(url, storage_options=options | {"max_retries": 0})


def elsewhere(monkeypatch, pickled):
    """As a process loads it that has nothing to do with this one."""
    monkeypatch.setattr(sealed, "_known", {})
    return pickle.loads(pickled)


@pytest.mark.parametrize("kind", openings(""))
def test_a_pickle_has_no_secret_and_works_where_it_was_made(cloud, kind):
    dataset = opened(cloud, kind)
    next(stream := dataset.select(range(6)).stream())
    mixed = ultar.mix([dataset, dataset])
    pickled = pickle.dumps((dataset, stream, mixed))
    assert b"hunter" not in pickled and b"bWU6" not in pickled
    assert numbers_of(copy.deepcopy(dataset)) == ROWS
    del dataset, stream, mixed
    gc.collect()
    dataset, stream, _ = pickle.loads(pickled)
    assert numbers_of(dataset) == [0, *numbers_of(stream)] == ROWS


def test_the_url_of_a_joined_table_is_no_exception(cloud, numbered):
    joined = numbered(3).join(f"{cloud.url}/bucket/t.csv?sig=hunter2")
    assert b"hunter" not in (pickled := pickle.dumps(joined))
    assert pickle.loads(pickled)[0]["n"] == b"1"


def test_elsewhere_a_pickle_finds_a_login_the_usual_way_or_says_what_to_do(cloud, monkeypatch):
    pickled = pickle.dumps(opened(cloud, "keys"))
    with pytest.raises(ultar.UltarError, match=r"AWS CLI.*a pickle.*secret_access_key.*anew"):
        elsewhere(monkeypatch, pickled)[0]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MINE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "other")
    assert numbers_of(elsewhere(monkeypatch, pickled)) == ROWS


@pytest.mark.parametrize("kind", ["signature", "password", "query", "header", "proxy"])
def test_elsewhere_what_has_no_usual_way_is_an_error_that_no_stream_skips(cloud, monkeypatch, kind):
    pickled = pickle.dumps(opened(cloud, kind))
    cloud.log.clear()
    with pytest.raises(ultar.UltarError, match=r"a pickle, which leaves out .* anew"):
        list(elsewhere(monkeypatch, pickled).stream(on_error="skip"))
    assert bool(cloud.log) == (kind == "header")


def test_a_scripts_signed_url_stays_out_of_its_pickle(cloud, monkeypatch):
    url = f"{cloud.url}/bucket/0000.tar?apikey=hunter2"
    pickled = pickle.dumps(ultar.DataLoader.from_file(SCRIPT, {"tar_path": url}))
    assert b"hunter" not in pickled and len(list(pickle.loads(pickled))) == 6
    with pytest.raises(ultar.UltarError, match="comes from a pickle"):
        list(elsewhere(monkeypatch, pickled))


def read_and_pickle(dataset):
    return numbers_of(dataset), b"hunter" in pickle.dumps(dataset)


def lengths(samples):
    return [{"n": len(x["txt"])} for x in samples]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_workers_of_multiprocessing_get_them(cloud, tmp_path, method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        pool.submit(int).result()  # It starts before there is any secret.
        for kind in ("token", "query"):
            assert pool.submit(read_and_pickle, opened(cloud, kind)).result() == (ROWS, False)
        assert len(opened(cloud, "header").derive(lengths, tmp_path / "out", executor=pool)) == 6


@pytest.mark.full
def test_torchs_spawned_workers_get_them_and_its_checkpoints_do_not(cloud, tmp_path):
    torch = pytest.importorskip("torch")
    from ultar_dataloader.torch import StreamLoader

    options = {"num_workers": 1, "multiprocessing_context": "spawn", "collate_fn": list}
    loader = StreamLoader(stream := opened(cloud, "password").stream(), 6, **options)
    torch.save(stream, tmp_path / "saved.pt")
    assert b"hunter" not in (tmp_path / "saved.pt").read_bytes()
    assert [numbers_of(batch) for batch in loader] == [ROWS]


class Cluster(Executor):
    """As Dask does, it has its own pickler, and its scheduler unpickles each task on the way."""

    def __init__(self, monkeypatch):
        self._monkeypatch, self.sent = monkeypatch, b""

    def submit(self, function, /, *arguments):
        dumps = pytest.importorskip("cloudpickle").dumps
        assert "hunter" not in repr(arguments)
        self.sent += (task := dumps((function, arguments)))
        with self._monkeypatch.context() as scope:
            function, arguments = elsewhere(scope, dumps(elsewhere(scope, task)))
            (future := Future()).set_result(function(*arguments))
        return future


def test_a_cluster_gets_the_secrets_of_its_tasks_and_no_others(cloud, monkeypatch, tmp_path):
    unrelated = ultar.Dataset(f"{cloud.url}/bucket/0000.tar?apikey=hunter-unrelated")
    pickle.dumps(unrelated)
    other, cluster = opened(cloud, "token"), Cluster(monkeypatch)

    def neighbours(samples):
        return [{"next": other[0]["txt"]} for _ in samples]

    derived = opened(cloud, "query").derive(neighbours, tmp_path / "out", executor=cluster)
    assert derived[5]["next"] == b"row 0" and b"hunter-unrelated" not in cluster.sent
