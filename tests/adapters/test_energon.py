"""The same Energon programs, under Energon and under the adapter."""

import dataclasses
import io
import itertools
import json
import random
import shutil
from collections import Counter

import pytest

import ultar_dataloader as ultar
from pytorch.forked_ranks import on_ranks
from support import write_tar

real = pytest.importorskip("megatron.energon")
torch = pytest.importorskip("torch")

from PIL import Image  # noqa: E402

from ultar_dataloader.adapters import energon  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.pin_memory. argument", "ignore:This DataLoader")

CRUDE = "__module__: megatron.energon\n__class__: CrudeWebdataset\nsubflavors: {kind: crude}\n"
CAPTIONS = "sample_type: {__module__: megatron.energon, __class__: CaptioningSample}\n"
SPLIT = {
    "split_parts": {"train": ["s/{2,0}.tar", "s/3.tar"], "val": ["s/1.tar"]},
    "exclude": ["s/3.tar", "s/0.tar/./d/0{03..04}", "s/1.tar/./d/021"],
}
TRAIN = [f"./d/{n:03d}" for n in (*range(40, 60), *range(20)) if n not in (3, 4)]


def members(numbers):
    for n in numbers:
        Image.new("RGB", (2, 2), (n, 0, 0)).save(picture := io.BytesIO(), "png")
        yield f"./d/{n:03d}.png", picture.getvalue()
        yield f"./d/{n:03d}.En.txt", f"text {n}".encode()
        yield f"./d/{n:03d}.json", json.dumps({"n": n, "words": f"words {n}"}).encode()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("energon")
    names = [f"s/{i}.tar" for i in range(4)]
    for i, name in enumerate(names):
        write_tar(root / "crude" / name, members(range(20 * i, 20 * i + 20)))
    real.BaseWebdatasetFactory.prepare_dataset(
        root / "crude", names, split_parts_ratio=[("train", 1)], workers=1
    )
    (root / "crude/.nv-meta/split.yaml").write_text(json.dumps(SPLIT))
    for name, text in {
        "mapped": CAPTIONS + "field_map: {image: png, caption: 'json[words]'}",
        "loaded": CAPTIONS + "sample_loader: own.py:load\npart_filter: [png, En.txt]",
        "crude": CRUDE,
    }.items():
        if name != "crude":
            shutil.copytree(root / "crude", root / name)
        (root / name / ".nv-meta/dataset.yaml").write_text(text)
    (root / "loaded/.nv-meta/own.py").write_text(
        "def load(raw):\n    return {'image': raw['png'], 'caption': raw['En.txt'] + str([*raw])}"
    )
    a, b = {"path": "crude", "subflavors": {"of": "a"}}, {"path": "mapped"}
    for name, split in {
        "weighted": {"blend": [a | {"weight": 3}, b]},
        "epochized": {"blend_epochized": [a | {"repetitions": 2}, b]},
        "subset": a | {"subset": {"range": ["25%", "75%"]}, "aux": {"other": "mapped"}},
        "joined": {"join": [{"path": "mapped"}, {"path": "loaded"}]}
        | {"joiner": {"__module__": "megatron.energon", "__class__": "CaptioningSample"}},
    }.items():
        head = {"__module__": "megatron.energon", "__class__": "MetadatasetV2"}
        splits = {"splits": {"train": split, "val": split}}
        (root / f"{name}.yaml").write_text(json.dumps(head | splits))
    return root


@real.stateless
@real.cooker(need_primary=True, need_cache=True)
def cook(raw, primary, cache, other=None):
    caption = f"{raw['En.txt']} {raw['__shard__']} {cache.get(primary, '.json')}"
    caption += other.get("./d/000.json")["words"] if other else ""
    return real.CaptioningSample(**real.basic_sample_keys(raw), image=raw["png"], caption=caption)


class Plain(real.DefaultTaskEncoder):
    cookers = (real.Cooker(None, {"kind": "other"}), real.Cooker(cook, {"kind": "crude"}))


class Picky(Plain):
    def encode_sample(self, sample):
        if sample.__key__.endswith("5"):
            raise real.SkipSample
        if sample.__key__.endswith("7"):
            raise KeyError("seven")
        return dataclasses.replace(sample, caption=sample.caption.upper())

    def batch(self, samples):
        return {"rows": list(map(facts, samples))}

    def encode_batch(self, batch):
        return batch["rows"]


class Drawing(Plain):
    @real.stateless(restore_seeds=True)
    def encode_sample(self, sample):
        return {"key": sample.__key__, "x": sample.image.mean(), "draw": random.random()}

    def postencode_sample(self, sample):
        return sample | {"draw": (sample["draw"], torch.rand(1).item())}


def facts(sample):
    own = sample.caption, sample.image.tolist(), sample.__subflavors__
    sources = [
        (str(x.dataset_path), x.index, x.shard_name, x.file_names) for x in sample.__sources__
    ]
    return sample.__key__, *own, sources


def config(rank=0, world_size=1, num_workers=0, **options):
    return energon.WorkerConfig(
        rank=rank, world_size=world_size, num_workers=num_workers, **options
    )


def train(path, module=energon, **options):
    usual = {"worker_config": config(), "batch_size": 4, "task_encoder": Plain()}
    usual |= {"shuffle_buffer_size": 10, "max_samples_per_sequence": 5}
    dataset = module.get_train_dataset(path, **usual | options)
    return module.get_savable_loader(dataset, cache_pool=real.NoCachePool())


def val(path, module=energon, **options):
    usual = {"worker_config": config(), "batch_size": 4, "task_encoder": Plain()}
    dataset = module.get_val_dataset(path, **usual | options)
    return module.get_loader(dataset, cache_pool=real.NoCachePool())


def keys(batches, count=None):
    return [key for batch in itertools.islice(batches, count) for key in batch.__key__]


@pytest.mark.parametrize("name", ["crude", "mapped", "loaded", "subset.yaml", "epochized.yaml"])
def test_samples_equal_energons(root, name):
    def given(make, module, **options):
        return list(map(facts, make(root / name, module, batch_size=None, **options)))

    assert given(val, energon) == given(val, real) != []
    ours, theirs = (given(train, module, repeat=False) for module in (energon, real))
    assert sorted(ours, key=repr) == sorted(theirs, key=repr)


def test_skips_and_errors_go_where_energon_sends_them(root):
    def run(module):
        errors = []
        own = config(global_error_handler=lambda _, sample, __: errors.append(sample.__key__))
        loader = val(root / "crude", module, worker_config=own, task_encoder=Picky())
        return [row for batch in loader for row in batch], errors

    rows, errors = run(energon)
    assert (rows, errors) == run(real)
    assert (len(rows), errors) == (15, ["./d/027", "./d/037"])


def test_arrays_in_a_batch_become_tensors_as_in_energon(root):
    class Arrays(Plain):
        def encode_batch(self, batch):
            return {"image": batch.image.numpy()}

    ours, theirs = (list(val(root / "mapped", x, task_encoder=Arrays())) for x in (energon, real))
    assert torch.equal(ours[-1]["image"][-1], theirs[-1]["image"][-1])


def test_a_handler_that_raises_stops_every_loop_at_the_sample(root):
    strict = config(global_error_handler=energon.reraise_exception)
    loader = val(root / "crude", worker_config=strict, task_encoder=Picky())
    for _ in range(2):
        with pytest.raises(KeyError, match="seven"):
            list(loader)


def test_endless_batches_stay_full_when_samples_are_skipped(root):
    quiet = config(global_error_handler=lambda *_: None)
    loader = train(root / "crude", worker_config=quiet, task_encoder=Picky())
    batches = list(itertools.islice(loader, 12))
    assert set(map(len, batches)) == {4}
    assert {row[0] for x in batches for row in x} == {x for x in TRAIN if x[-1] not in "57"}


def test_a_skipped_batch_is_left_out(root):
    class Skipping(Plain):
        def encode_batch(self, batch):
            if "./d/020" in batch.__key__:
                raise real.SkipSample
            return batch

    ours, theirs = (keys(val(root / "crude", x, task_encoder=Skipping())) for x in (energon, real))
    assert ours == theirs == [f"./d/{n:03d}" for n in range(25, 40)]


def test_blends_keep_their_weights_and_subflavors(root):
    samples = itertools.islice(train(root / "weighted.yaml", batch_size=None), 40)
    assert Counter(x.__subflavors__.get("of") for x in samples) == {"a": 30, None: 10}


def test_each_pass_is_shuffled_anew_and_complete_over_ranks(root):
    loaders = [train(root / "crude", worker_config=config(i, 3), repeat=False) for i in range(3)]
    first, second = ([key for x in loaders for key in keys(x)] for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == sorted(TRAIN)
    assert [len(x) for x in loaders] == [len(list(x)) for x in loaders] == [4, 4, 3]


def test_one_pass_over_a_large_blend_has_the_exact_counts(root):
    counts = [6_950_785, 61_351_487]
    dataset = train(root / "epochized.yaml", repeat=False, batch_size=None).dataset
    stream = dataclasses.replace(dataset, row_counts=counts).stream(dict)
    stream.advance(sum(counts))
    assert stream.places() == counts


def test_a_split_can_be_read_in_its_order(root):
    options = {"shuffle_buffer_size": None, "shuffle_over_epochs_multiplier": None}
    assert keys(train(root / "crude", repeat=False, **options)) == TRAIN


def test_virtual_epochs_go_on_and_resume(root):
    expected = keys(train(root / "crude"), 9)
    loader, resumed = (train(root / "crude", virtual_epoch_length=3) for _ in range(2))
    given = keys(loader) + keys([next(iter(loader))])
    resumed.restore_state_rank(loader.save_state_rank())
    assert (len(loader), len(given)) == (3, 16)
    assert given + keys(resumed) + keys(resumed) == expected


def test_validation_is_the_same_in_each_loop(root):
    for name, limit in itertools.product(("crude", "epochized.yaml"), (2, None)):
        loader, theirs = (val(root / name, x, limit=limit) for x in (energon, real))
        assert keys(loader) == keys(loader) == keys(theirs)
        assert len(loader) == len(theirs)


def test_validation_can_be_repeated_up_to_a_limit(root):
    def run(module, own):
        ((dataset, _),) = module.get_val_datasets(root / "mapped", worker_config=own, batch_size=1)
        repeated = module.RepeatDataset(dataset, worker_config=own)
        loader = module.get_loader(module.LimitDataset(repeated, length=25, worker_config=own))
        return keys(loader), keys(loader)

    assert run(energon, config()) == run(real, config())


def test_a_killed_job_resumes_on_other_ranks_and_workers(root, tmp_path):
    def job(world_size, num_workers, step_count):
        def run(rank, join):
            join()
            torch.manual_seed(0)
            model, rows = torch.nn.Linear(1, 1), []
            loader = train(
                root / "weighted.yaml",
                worker_config=energon.WorkerConfig.default_worker_config(num_workers),
                batch_size=6 // world_size,
                task_encoder=Drawing(),
            )
            if (tmp_path / "saved").exists():
                saved = torch.load(tmp_path / "saved")
                model.load_state_dict(saved["model"])
                loader.restore_state_global(None if rank else saved["data"], src_rank=0)
            for batch in itertools.islice(loader, step_count):
                model.zero_grad()
                (model(batch["x"][:, None]) - 1).square().sum().backward()
                for parameter in model.parameters():
                    torch.distributed.all_reduce(parameter.grad)
                    parameter.data -= 0.01 * parameter.grad
                rows.append(list(zip(batch["key"], batch["draw"], strict=True)))
            if states := loader.save_state_global(0):
                torch.save({"model": model.state_dict(), "data": states}, tmp_path / "saved")
            return rows, model.weight.item()

        results = on_ranks(run, world_size)
        assert not any(isinstance(result, str) for result in results), results
        steps = zip(*(rows for rows, _ in results), strict=True)
        return [sorted(itertools.chain(*step)) for step in steps], results[0][1]

    expected, weight = job(1, 0, 12)
    (tmp_path / "saved").unlink()
    (before, _), (after, resumed_weight) = job(2, 2, 3), job(3, 1, 9)
    assert before + after == expected
    assert resumed_weight == pytest.approx(weight)
    assert len({draw for step in expected for _, draws in step for draw in draws}) == 2 * 72


def test_ranks_that_made_unequal_steps_lose_nothing(root):
    loaders = [train(root / "crude", worker_config=config(i, 2), repeat=False) for i in range(2)]
    given = keys(loaders[0], 1) + keys(loaders[1], 3)
    resumed = train(root / "crude", repeat=False)
    resumed.restore_state_global([loader.save_state_rank() for loader in loaders])
    assert sorted(given + keys(resumed)) == sorted(TRAIN)


def yields(self, sample):
    yield sample


@pytest.mark.parametrize(
    ("methods", "options", "message"),
    [
        ({"encode_sample": yields}, {}, "the generator yields"),
        ({"batch": yields}, {}, "the generator yields"),
        ({"batch_group_criterion": yields}, {}, "grouping"),
        ({"build_train_datasets": yields}, {}, "overrides build_train_datasets"),
        (
            {"select_samples_to_pack": yields, "pack_selected_samples": yields},
            {"packing_buffer_size": 9},
            "packing",
        ),
    ],
)
def test_what_holds_samples_back_is_refused(root, methods, options, message):
    encoder = Plain()
    vars(encoder).update({name: lambda x: x for name in methods})
    if "generator" in message:
        vars(encoder).update(methods)
    with pytest.raises(NotImplementedError, match=message):
        train(root / "crude", task_encoder=encoder, **options)


def test_a_join_is_refused(root):
    real.prepare_metadataset(real.epathlib.EPath(root / "joined.yaml"))
    with pytest.raises(NotImplementedError, match="joins"):
        train(root / "joined.yaml")


def test_energons_own_datasets_and_states_are_refused(root):
    theirs = real.get_val_dataset(root / "mapped", worker_config=config(), batch_size=1)
    with pytest.raises(NotImplementedError, match="from the adapter too"):
        energon.get_loader(theirs)
    with pytest.raises(ValueError, match="do not carry over"):
        val(root / "mapped").restore_state_rank(real.get_savable_loader(theirs).save_state_rank())


def test_a_shard_that_changed_since_it_was_prepared_is_refused(root, tmp_path):
    folder = shutil.copytree(root / "mapped", tmp_path / "copy", ignore=lambda *_: ["1.tar.utix"])
    write_tar(folder / "s/1.tar", members(range(5)))
    with pytest.raises(ultar.DataError, match=r"it has 5 rows, but \.nv-meta counts 20"):
        val(folder)
