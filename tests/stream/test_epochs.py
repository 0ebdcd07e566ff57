"""Epochs of a fixed length, and loops that would repeat rows."""

import itertools

import pytest

import ultar_dataloader as ultar
from support import numbers_of


def epoch_of(stream, epoch, count=None):
    stream.set_epoch(epoch)
    return numbers_of(itertools.islice(stream, count))


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("epoch_rows", [20, 60])
@pytest.mark.filterwarnings("ignore:.*amplification")
def test_epochs_of_a_fixed_length_cut_up_the_endless_order(numbered, shuffle, epoch_rows):
    dataset, seen = numbered(48), []
    options = {"shuffle": shuffle, "epoch_rows": epoch_rows, "world_size": 2}
    streams = [dataset.stream(rank=rank, **options) for rank in range(2)]
    assert len(streams[1]) == epoch_rows // 2
    for epoch in range(5):
        seen += itertools.chain(*zip(*(epoch_of(x, epoch) for x in streams), strict=True))
    assert seen == numbers_of(dataset.stream(shuffle=shuffle, epochs=None, limit=5 * epoch_rows))


def test_a_state_holds_only_for_its_own_epoch_rows(numbered):
    before, after = (numbered(48).stream(epoch_rows=20) for _ in range(2))
    epoch_of(before, 2, 5)
    after.load_state_dict(before.state_dict())
    assert epoch_of(after, 2) == [45, 46, 47, *range(12)]
    for other in (None, 21):
        with pytest.raises(ultar.CheckpointError, match="epoch_rows is 20"):
            numbered(48).stream(epoch_rows=other).load_state_dict(before.state_dict())


@pytest.mark.parametrize(("options", "count"), [({"epoch_rows": 10}, None), ({}, 10)])
def test_each_epoch_of_a_mix_goes_on_from_the_last(numbered, options, count):
    datasets = [numbered(48), numbered(7, prefix="b")]
    blend = ultar.mix(datasets, **options)
    seen = [n for epoch in range(3) for n in epoch_of(blend, epoch, count)]
    assert seen == numbers_of(ultar.mix(datasets, limit=30))


def test_an_endless_mix_says_that_it_cannot_jump_to_an_epoch(numbered):
    with pytest.raises(ValueError, match="where epoch 5 begins"):
        ultar.mix([numbered(48)]).set_epoch(5)


def test_several_epochs_in_a_loop_of_epochs_are_refused(numbered):
    stream = numbered(7).stream(epochs=3)
    assert len(epoch_of(stream, 1) + epoch_of(stream, 4)) == 42
    with pytest.raises(ValueError, match=r"set_epoch\(5\) would repeat rows.*epochs=3"):
        stream.set_epoch(5)


def test_replacing_rows_in_an_exact_evaluation_is_refused(numbered):
    with pytest.raises(ValueError, match=r"keep.*replace.*twice"):
        numbered(7).stream(uneven="keep", on_error="replace")


@pytest.mark.parametrize(
    ("rank", "size"),
    [("SLURM_PROCID", "SLURM_NTASKS"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")],
)
def test_a_launcher_s_rank_is_named_unless_one_is_given(numbered, monkeypatch, rank, size):
    monkeypatch.setenv(rank, "1")
    monkeypatch.setenv(size, "2")
    with pytest.raises(ultar.RankError, match=f"{size} is 2.*{rank}"):
        list(numbered(7).stream())
    assert len(list(numbered(7).stream(world_size=1))) == len(list(numbered(7))) == 7
