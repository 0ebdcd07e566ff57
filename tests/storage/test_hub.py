"""Datasets on a stand-in for the Hub, whose login the real huggingface_hub finds."""

import itertools
import json
import pickle
import subprocess
import sys

import pytest
from hub_support import STRANGER, TOKEN, Hub
from remote_support import Hang, Proxy, Reset, Status, first_times
from tls_support import secure

import ultar_dataloader as ultar
from support import numbered_members, numbers_of, write_numbered, write_tar
from ultar_dataloader import cli

constants = pytest.importorskip("huggingface_hub.constants")
pytestmark = pytest.mark.usefixtures("cache")

ROOT = "hf://datasets/owner/name"
TRAIN = f"{ROOT}/train/"


@pytest.fixture
def local(tmp_path):
    return write_numbered(tmp_path / "local", [10, 10, 5, 5, 5], padding=2000)


@pytest.fixture
def hub(tmp_path_factory, monkeypatch, local):
    home = tmp_path_factory.mktemp("hf-home")
    with Hub(tmp_path_factory.mktemp("blobs")).serving() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.api.url)
        monkeypatch.setenv("HF_HOME", str(home))
        monkeypatch.setattr(constants, "ENDPOINT", hub.api.url)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
        hub.token_file = home / "token"
        hub.first = hub.commit("owner/name", local, "train/")
        yield hub


def move_the_branch(hub, tmp_path):
    write_tar(tmp_path / "later/0000.tar", numbered_members(range(100, 112)))
    return hub.commit("owner/name", tmp_path / "later", "train/")


@pytest.mark.parametrize(
    "tail",
    ["", "/", "/train", "@main/train/", "/train/{0000..0004}.tar", "/train/*.tar", "/*/000?.tar"],
)
def test_folders_braces_and_globs_give_the_rows_of_a_local_copy(hub, local, tail):
    remote, near = ultar.Dataset(ROOT + tail), ultar.Dataset(local)
    assert remote.identity == near.identity
    assert remote.shards[0] == f"{ROOT}@{hub.first}/train/0000.tar"
    assert numbers_of(remote.stream(shuffle=True)) == numbers_of(near.stream(shuffle=True))


@pytest.mark.parametrize("typed", ["refs/pr/3", "refs%2Fpr%2F3"])
def test_a_revision_may_have_slashes(hub, local, typed):
    hub.commit("owner/name", local, "other/", branch="refs/pr/3")
    assert len(ultar.Dataset(f"{ROOT}@{typed}/other/")) == 35


@pytest.mark.parametrize("access", ["private", "gated"])
@pytest.mark.parametrize("login", ["file", "variable", "option"])
def test_the_users_login_serves_and_stays_on_the_hub(hub, local, cache, monkeypatch, access, login):
    hub.commit("owner/closed", local, access=access)
    if login == "file":
        hub.token_file.write_text(TOKEN + "\n")
    elif login == "variable":
        monkeypatch.setenv("HF_TOKEN", TOKEN)
    options = {"token": TOKEN} if login == "option" else {}
    dataset = ultar.Dataset("hf://datasets/owner/closed", storage_options=options)
    assert numbers_of(dataset) == [*range(35)]
    assert hub.cdn.log and not any("authorization" in x.headers for x in hub.cdn.log)
    assert not any(TOKEN.encode() in x.read_bytes() for x in cache.rglob("*") if x.is_file())


def test_the_session_token_of_a_bucket_is_not_sent_to_the_hub(hub):
    ultar.Dataset(TRAIN, storage_options={"key": "k", "secret": "s", "token": "of-aws"})
    assert not any("authorization" in x.headers for x in hub.api.log)


@pytest.mark.parametrize(
    ("name", "token", "words"),
    [
        ("gated", None, "gated, and no token was found; run `hf auth login`"),
        ("gated", STRANGER, "gated, and your token has no access"),
        ("private", None, "no token was found, and there is no such public dataset"),
        ("private", STRANGER, "no such dataset that your token may see"),
        ("absent", TOKEN, "no such dataset that your token may see"),
        ("name@nowhere", None, "no such branch, tag or commit"),
        ("name/tarin/", None, "holds no"),
        ("name/train/0009.tar", None, "no such object"),
    ],
)
def test_each_refusal_has_its_message(hub, local, name, token, words):
    for access in ("gated", "private"):
        hub.commit(f"owner/{access}", local, access=access)
    with pytest.raises(ultar.UltarError, match=words):
        ultar.Dataset(f"hf://datasets/owner/{name}", storage_options={"token": token})


def test_a_url_that_names_no_dataset_shows_the_form(hub):
    with pytest.raises(ValueError, match="hf://datasets/OWNER/NAME"):
        ultar.Dataset("hf://owner/name/train/")


def test_the_first_opening_says_what_it_fetches_and_later_ones_fetch_nothing(hub, caplog):
    ultar.Dataset(TRAIN)
    (notice,) = [x.message for x in caplog.records if x.name == "ultar_dataloader"]
    assert "indexing 5 remote shards of" in notice
    hub.cdn.log.clear()
    hub.api.log.clear()
    caplog.clear()
    assert len(ultar.Dataset(TRAIN)) == 35
    assert (len(hub.cdn.log), len(hub.api.log), caplog.messages) == (0, 1, [])


def test_after_a_commit_only_the_shards_that_changed_are_indexed(hub, tmp_path):
    ultar.Dataset(TRAIN)
    later = move_the_branch(hub, tmp_path)
    hub.cdn.log.clear()
    dataset = ultar.Dataset(TRAIN)
    changed = hub.repositories["owner/name"].commits[later]["train/0000.tar"]
    assert {x.path for x in hub.cdn.log} == {f"/{changed}"}
    assert numbers_of(dataset) == [*range(100, 112), *range(10, 35)]


@pytest.mark.parametrize("is_on_the_hub", [False, True])
def test_another_machine_with_the_same_index_dir_fetches_no_headers(
    hub, tmp_path, monkeypatch, is_on_the_hub
):
    indexes = tmp_path / "indexes"
    ultar.Dataset(TRAIN, index_dir=indexes)
    if is_on_the_hub:
        hub.commit("me/indexes", indexes)
        indexes = "hf://datasets/me/indexes"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere"))
    hub.cdn.log.clear()
    dataset = ultar.Dataset(TRAIN, index_dir=indexes)
    assert not hub.cdn.log
    assert numbers_of(dataset) == [*range(35)]


def test_the_processes_of_a_machine_resolve_each_shard_once(hub):
    code = f"import ultar_dataloader as u; assert len(list(u.Dataset({TRAIN!r}).stream())) == 35"
    workers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [x.wait() for x in workers] == [0] * 3
    assert len(hub.resolves()) == 5


def test_a_signed_url_that_has_expired_is_resolved_again(hub):
    dataset = ultar.Dataset(TRAIN)
    dataset[0]
    hub.signature = "second"
    assert numbers_of(dataset.stream()) == [*range(35)]
    assert len(hub.resolves()) == 10


@pytest.mark.parametrize("fault", [Status(429, {"RateLimit": '"resolvers";r=0;t=2'}), Reset()])
def test_the_hubs_limit_is_waited_out(hub, fault):
    hub.api.rule = first_times(1, fault, lambda x: "/resolve/" in x.path)
    assert len(ultar.Dataset(TRAIN + "0000.tar")) == 10
    refused, granted = hub.resolves()
    assert isinstance(fault, Reset) or granted.time - refused.time >= 2


def test_an_open_dataset_and_its_pickle_keep_their_commit(hub, tmp_path):
    dataset = ultar.Dataset(TRAIN)
    move_the_branch(hub, tmp_path)
    assert numbers_of(dataset) == numbers_of(pickle.loads(pickle.dumps(dataset))) == [*range(35)]


@pytest.mark.parametrize("is_mix", [False, True])
def test_a_state_resumes_on_the_commit_that_it_was_made_on(hub, local, tmp_path, is_mix):
    def stream():
        if is_mix:
            return ultar.mix({"hub": ultar.Dataset(TRAIN), "near": ultar.Dataset(local)}, seed=1)
        return ultar.Dataset(TRAIN).stream(shuffle=True)

    before = stream()
    list(itertools.islice(before, 9))
    state = json.loads(json.dumps(before.state_dict()))
    move_the_branch(hub, tmp_path)
    after = stream()
    after.load_state_dict(state)
    assert list(itertools.islice(after, 26)) == list(itertools.islice(before, 26))
    assert after.state_dict() == before.state_dict()


def test_the_state_of_a_subset_names_the_commit_to_open(hub, tmp_path):
    state = ultar.Dataset(TRAIN).select(range(20)).stream().state_dict()
    move_the_branch(hub, tmp_path)
    with pytest.raises(ultar.CheckpointError, match=hub.first):
        ultar.Dataset(TRAIN).select(range(20)).stream().load_state_dict(state)
    ultar.Dataset(f"{ROOT}@{hub.first}/train").select(range(20)).stream().load_state_dict(state)


def test_deletions_that_were_uploaded_hold(hub, local):
    assert cli.main(["delete", str(local), "000001"]) == 0
    hub.commit("owner/name", local, "train/")
    for tail in ("", "/train/", "/train/000{0..4}.tar"):
        assert numbers_of(ultar.Dataset(ROOT + tail)) == [0, *range(2, 35)]


def test_the_commands_take_the_hub(hub, tmp_path, capfd):
    def run(command, *words):
        assert cli.main([command, TRAIN, *map(str, words)]) == 0
        return capfd.readouterr().out

    assert run("index", "--keys").startswith("5 indexed")
    assert json.loads(run("info", "--json"))["rows"] == len(run("ls").splitlines()) == 35
    run("verify")
    assert run("cat", "000022", "txt").startswith("row 22.")
    run("extract", tmp_path / "out", "000003")
    assert (tmp_path / "out/000003.txt").read_text().startswith("row 3.")
    assert cli.main(["delete", TRAIN, "000003"]) == 1
    assert "only reads from the Hub" in capfd.readouterr().err


@pytest.mark.parametrize("part", ["/name", "/tree/", "cursor=", "/resolve/"])
def test_each_question_to_the_hub_has_a_time_limit(hub, part):
    hub.api.rule = lambda x: Hang(600) if part in x.path + x.query else None
    with pytest.raises(ultar.UltarError, match="no answer came in time"):
        ultar.Dataset(TRAIN, storage_options={"read_timeout": 0.2, "max_retries": 0})


def test_a_later_page_that_is_missing_does_not_shorten_a_listing(hub):
    hub.api.rule = lambda x: Status(404) if "cursor=" in x.query else None
    with pytest.raises(ultar.UnavailableError, match="not that of the Hub"):
        ultar.Dataset(TRAIN)


def test_a_dataset_that_was_renamed_is_followed_with_the_token(hub, local):
    hub.commit("owner/new", local, access="private")

    def rename(x):
        moved = Status(307, {"Location": f"{x.path.replace('/old', '/new')}?{x.query}"})
        return moved if "owner/old" in x.path else None

    hub.api.rule = rename
    dataset = ultar.Dataset("hf://datasets/owner/old/0000.tar", storage_options={"token": TOKEN})
    assert numbers_of(dataset) == [*range(10)]


def test_the_hubs_own_options_are_taken_and_its_headers_stay_on_it(hub, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", "http://127.0.0.1:9")
    options = {"endpoint": hub.api.url, "token": False, "expand_info": True, "block_size": 0}
    assert len(ultar.Dataset(TRAIN, storage_options=options | {"X-Gateway-Key": "mine"})) == 35
    assert all("x-gateway-key" in x.headers for x in hub.api.log)
    assert not any("x-gateway-key" in x.headers for x in hub.cdn.log)


def test_the_endpoint_of_a_bucket_for_indexes_is_not_taken_for_the_hub(hub, s3, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "mine")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    options = {"endpoint": s3.proxy.url}
    assert len(ultar.Dataset(TRAIN + "0000.tar", index_dir=s3.url, storage_options=options)) == 10
    assert s3.names() and all(x.path.startswith(f"/{s3.name}") for x in s3.proxy.log)


def test_a_hub_on_https_may_not_lead_to_bytes_on_http(hub, tmp_path):
    options = {"verify": secure(front := Proxy(hub.api.url), tmp_path)}
    hub.commit("owner/small", write_numbered(tmp_path / "small", [1]))
    with front, pytest.raises(ultar.UnavailableError, match="from https to http"):
        ultar.Dataset(
            "hf://datasets/owner/small", storage_options=options | {"endpoint": front.url}
        )
    assert not hub.cdn.log
