"""How many requests and bytes a read takes, as the server counts them."""

import random

import pytest
from remote_support import Status, is_payload, window_limit

import ultar_dataloader as ultar
from support import numbers_of, write_numbered

ROW_BYTES = 22_016
"""Two headers, and payloads of 40 blocks and one."""


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = write_numbered(tmp_path_factory.mktemp("costs"), [500, 500], padding=20_480)
    ultar.index(folder)
    return folder


@pytest.fixture
def bucket(http, local):
    http.upload(local)
    return http


def cost(bucket):
    """The requests for shards since the last call, and their bytes."""
    reads = list(filter(is_payload, bucket.proxy.log))
    bucket.proxy.log.clear()
    return len(reads), sum(x.body_bytes for x in reads)


def test_a_sparse_subset_costs_its_own_bytes_and_stats_say_so(bucket):
    dataset, numbers = ultar.Dataset(bucket.url), random.Random(0).sample(range(999), 20)
    assert numbers_of(dataset.take(numbers)) == numbers
    requests, fetched = cost(bucket)
    assert requests <= 20 and fetched <= 1.1 * 20 * ROW_BYTES
    stats = dataset.stats()
    assert (stats["requests"], stats["bytes_fetched"]) == (requests, fetched)
    assert 20 * 21_000 < stats["bytes_used"] <= fetched and stats["cache_hits"] == 0


def test_neighbours_take_one_request_also_at_the_end_of_a_shard(bucket):
    assert numbers_of(ultar.Dataset(bucket.url)[110:500]) == [*range(110, 500)]
    assert cost(bucket)[0] == 1


def test_other_fields_are_not_fetched(bucket):
    assert len(ultar.Dataset(bucket.url, fields="json")[:50]) == 50
    assert cost(bucket)[1] < 50 * 1024


def test_under_a_limit_a_larger_share_takes_fewer_requests_a_sample(bucket):
    rates = []
    for count in (10, 100, 500):
        dataset = ultar.Dataset(bucket.url, max_requests_per_second=400)
        numbers = sorted(random.Random(count).sample(range(1000), count))
        assert numbers_of(dataset.select(numbers)) == numbers
        rates.append(cost(bucket)[0] / count)
    assert rates[0] > 2 * rates[1] > 4 * rates[2]
    ultar.Dataset(bucket.url).take(numbers)
    assert cost(bucket)[0] / 500 > 10 * rates[2]


def test_long_runs_take_a_request_each(bucket):
    stream = ultar.Dataset(bucket.url).stream(shuffle="blocks", run_rows=50)
    assert sorted(numbers_of(stream)) == [*range(1000)]
    assert cost(bucket)[0] == stream.stats()["requests"] <= 22


def test_a_limit_that_is_given_is_kept_by_all_datasets_together(bucket):
    datasets = [ultar.Dataset(bucket.url, max_requests_per_second=100) for _ in range(2)]
    bucket.proxy.rule = window_limit(30, 0.2)
    for number in range(40):
        datasets[number % 2][number]
    assert {x.status for x in bucket.proxy.log} <= {200, 206, 404}


@pytest.mark.full
@pytest.mark.parametrize(("status", "retry_after"), [(429, True), (503, True), (503, False)])
def test_a_limit_is_learnt(bucket, status, retry_after):
    dataset = ultar.Dataset(bucket.url)
    bucket.proxy.rule = window_limit(20, 2, status, retry_after)
    assert numbers_of(dataset.take(range(0, 960, 16))) == [*range(0, 960, 16)]
    assert 0 < sum(x.status == status for x in bucket.proxy.log) < 120
    bucket.proxy.rule = None
    cost(bucket)
    dataset.take(range(0, 400, 4))
    assert cost(bucket)[0] == 1


def test_retry_after_is_waited_out(bucket):
    dataset, log = ultar.Dataset(bucket.url), bucket.proxy.log
    dataset[0]
    log.clear()
    bucket.proxy.rule = lambda _: Status(429, {"Retry-After": "2"}) if len(log) < 2 else None
    assert numbers_of([dataset[1]]) == [1]
    assert [x.status for x in log] == [429, 429, 206]
    assert log[2].time - log[1].time >= 2


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_second_epoch_comes_from_the_cache_in_any_order(bucket, tmp_path, shuffle):
    def dataset(**options):
        return ultar.Dataset(bucket.url, cache_dir=tmp_path / "cache", **options)

    assert sorted(numbers_of(dataset().stream(shuffle=shuffle))) == [*range(1000)]
    assert cost(bucket)[1] > 1000 * 20_480
    stream = dataset().stream(shuffle=True, seed=1)
    assert sorted(numbers_of(stream)) == [*range(1000)]
    assert dataset(fields="json")[7]["json"] == b'{"n": 7}'
    assert cost(bucket) == (0, 0) == (stream.stats()["requests"], stream.stats()["bytes_fetched"])
    assert stream.stats()["cache_hits"] >= 2000


def test_a_small_cache_stays_small_and_fetches_only_the_rest(bucket, tmp_path):
    dataset = ultar.Dataset(bucket.url, cache_dir=tmp_path / "cache", cache_size="3MB")
    assert numbers_of(dataset) == [*range(1000)]
    assert sum(x.stat().st_size for x in tmp_path.glob("cache/*/*")) <= 3_000_000
    dataset[:10], cost(bucket)
    assert numbers_of(dataset[:20]) == [*range(20)]
    assert cost(bucket)[1] <= 10 * ROW_BYTES


def test_the_cache_never_serves_an_older_object(bucket, tmp_path):
    assert ultar.Dataset(bucket.url, cache_dir=tmp_path / "cache")[3]["txt"].startswith(b"row 3.")
    bucket.put("0000.tar", bucket.get("0000.tar").replace(b"row 3.", b"new 3."))
    assert ultar.Dataset(bucket.url, cache_dir=tmp_path / "cache")[3]["txt"].startswith(b"new 3.")


def test_a_pattern_opens_from_the_manifest_and_stats_count_every_request(http, tmp_path):
    ultar.index(write_numbered(tmp_path / "many", [5] * 60))
    http.upload(tmp_path / "many")
    names = sorted(path.name for path in (tmp_path / "many").glob("*.tar"))
    dataset = ultar.Dataset([http.url + name for name in names])
    assert len(dataset) == 300 and len(http.proxy.log) <= 10
    http.proxy.log.clear()
    stream = dataset.stream(shuffle=True)
    assert sorted(numbers_of(stream)) == list(range(300))
    assert stream.stats()["requests"] + stream.stats()["index_requests"] == len(http.proxy.log)
