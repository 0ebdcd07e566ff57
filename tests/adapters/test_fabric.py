"""Fabric tells a loader its own count of loops, which starts at 0 again after a resume."""

import itertools

import pytest

import ultar_dataloader as ultar
from pytorch.forked_ranks import on_ranks, refusal_of
from support import numbers_of

fabric = pytest.importorskip("lightning.fabric")

from ultar_dataloader.torch import StreamLoader  # noqa: E402

STREAMS = {
    "epochs": lambda rows, **more: rows.stream(shuffle=True, **more),
    "slices": lambda rows, **more: ultar.mix([rows, rows], limit=12, **more),
}


def loader_of(stream):
    return StreamLoader(stream, 4, collate_fn=numbers_of)


def trained(loader, state=None):
    """Each batch of three epochs, with the state after it."""
    batches, steps = fabric.Fabric(accelerator="cpu").setup_dataloaders(loader), []
    if state:
        next(iter(batches))
        loader.load_state_dict(state)
    while loader.epoch < 3:
        steps += [(batch, loader.state_dict()) for batch in batches]
    return steps


@pytest.mark.parametrize("kind", STREAMS)
def test_each_loop_has_the_next_epoch_also_after_a_resume(numbered, kind):
    def loader():
        return loader_of(STREAMS[kind](numbered(12)))

    whole, plain, expected = trained(loader()), loader(), []
    for epoch in range(3):
        plain.set_epoch(epoch)
        expected += plain
    assert [batch for batch, _ in whole] == expected
    for count, (_, state) in enumerate(whole, 1):
        assert trained(loader(), state) == whole[count:]


def test_an_endless_mix_goes_on_after_a_break(numbered):
    first, second = (loader_of(ultar.mix([numbered(12)] * 2)) for _ in range(2))
    batches = fabric.Fabric(accelerator="cpu").setup_dataloaders(first)
    loops = [list(itertools.islice(batches, 2)) for _ in range(3)]
    assert list(itertools.chain(*loops)) == list(itertools.islice(second, 6))


def test_ranks_that_share_a_model_get_the_same_batches_once_they_are_given_the_group(numbered):
    rows = numbered(12)

    def job(rank, join):
        def batches(**options):
            return list(own.setup_dataloaders(loader_of(rows.stream(shuffle=True, **options))))

        join()
        strategy = fabric.strategies.ModelParallelStrategy(lambda model, mesh: model, 1, 2)
        own = fabric.Fabric(accelerator="cpu", devices=2, strategy=strategy)
        own.launch()
        return refusal_of(batches), batches(group=strategy.device_mesh.get_group("data_parallel"))

    for said, batches in on_ranks(job):
        assert "group=" in said
        assert batches == list(loader_of(rows.stream(shuffle=True)))
