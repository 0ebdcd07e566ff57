"""Runs open_clip and timm on the shards in a folder, and writes what they got to `results.json`.

They need torchvision, whose wheel is built for another torch and would break transformers if it
could be found. So it is installed apart, and only this process and its forks import it. Its Python
code runs as it is, once the two operators that it describes on import have been declared.
"""

# ruff: noqa: E402
import contextlib
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import torch

sys.path += [f"{sys.prefix}/apart", str(Path(__file__).parents[1])]
OPERATORS = torch.library.Library("torchvision", "FRAGMENT")
for operator in ("nms", "qnms"):
    OPERATORS.define(f"{operator}(Tensor boxes, Tensor scores, float threshold) -> Tensor")

import open_clip
import timm.optim
from open_clip.task import TrainingTask
from open_clip_train import data as clip_data
from open_clip_train import main as clip_main
from open_clip_train.params import parse_args
from timm.task import ClassificationTask, resume_task_checkpoint
from timm.utils import CheckpointSaver

from pytorch.forked_ranks import on_ranks
from ultar_dataloader.adapters import open_clip as clip_adapter
from ultar_dataloader.adapters import timm as timm_adapter

CPU = torch.device("cpu")
TOWER = {"layers": 1, "width": 8}
TINY = {
    "embed_dim": 8,
    "vision_cfg": {**TOWER, "head_width": 8, "image_size": 8, "patch_size": 4},
    "text_cfg": {**TOWER, "heads": 1, "context_length": 6},
}
Path("tiny.json").write_text(json.dumps(TINY))
open_clip.add_model_config("tiny.json")
TOKENIZER = open_clip.get_tokenizer("tiny")
MODEL, *PREPROCESS = open_clip.create_model_and_transforms("tiny")
TRAITS = open_clip.get_model_traits(MODEL)


class KilledError(Exception):
    pass


def outcome(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def sums_of(pictures):
    return [round(float(x.double().sum()), 2) for x in pictures]


def pairs_of(batch):
    """The number in each caption, and a mark of the picture as it was augmented."""
    texts = [TOKENIZER.decode(x.tolist()) for x in batch["text"]]
    numbers = [int("".join(filter(str.isdigit, text))) for text in texts]
    return list(zip(numbers, sums_of(batch["image"]), strict=True))


def clip_script(name, ranks, workers, *flags, last_step=None):
    """open_clip's own `main`. For each rank, the batches that it trained on."""

    def job(rank, _):
        steps, prepare = [], TrainingTask.prepare_batch

        def watched(task, batch, *more, **options):
            if task.training:
                if len(steps) == last_step:
                    raise KilledError
                steps.append(pairs_of(batch))
            return prepare(task, batch, *more, **options)

        TrainingTask.prepare_batch = watched
        # The script names a device for DDP, which torch refuses on the CPU.
        wrap = TrainingTask.prepare_distributed
        TrainingTask.prepare_distributed = lambda task, device_ids, **more: wrap(task, **more)
        clip_main.get_tokenizer = lambda *_, **__: TOKENIZER
        clip_main.get_data = clip_adapter.get_data
        os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(ranks)}
        meeting = f"file://{os.getcwd()}/{name}-{ranks}.meeting?rank={rank}&world_size={ranks}"
        command = f"""--model tiny --device cpu --precision fp32 --name {name} --resume latest
            --train-data train-{{0..2}}.tar --val-data val.tar --train-num-samples 24 --epochs 3
            --batch-size {8 // ranks} --workers {workers} --warmup 1"""
        with contextlib.suppress(KilledError):
            clip_main.main([*command.split(), "--dist-url", meeting, *flags])
        return steps

    return on_ranks(job, ranks)


def clip_loader(flags, name="train", get_data=clip_adapter.get_data):
    command = f"--model tiny --workers 0 --batch-size 4 --dataset-type webdataset {flags}"
    args = parse_args(command.split())
    args.rank, args.world_size, args.distributed = 0, 1, False
    loader = get_data(args, PREPROCESS, TRAITS, tokenizer=TOKENIZER)[name].dataloader
    batches = [pairs_of(batch) for batch in loader]
    return {"batches": batches, "counts": [loader.num_batches, loader.num_samples]}


def clip_results():
    mixed = ("--train-data", "train-{0..1}.tar::train-2.tar", "--dataset-resampled")
    mixed += ("--train-data-upsampling-factors", "1::3", "--train-num-samples", "20")
    results = {
        "whole mix": clip_script("whole-mix", 1, 0, *mixed),
        "killed mix": clip_script("mix", 1, 0, *mixed, last_step=3),
        "resumed mix": clip_script("mix", 2, 1, *mixed),
        "whole": clip_script("whole", 1, 0),
        "killed": clip_script("killed", 2, 0, last_step=4),
        "other seed": clip_script("killed", 1, 0, "--seed", "9"),
        "resumed": clip_script("killed", 1, 2),
        "validated": outcome(Path("logs/killed/checkpoints/results.jsonl").read_text),
        "own validation": outcome(clip_loader, "--val-data val.tar", "val", clip_data.get_data),
    }
    loaders = {
        "validation": ("--val-data val.tar", "val"),
        "json": ("--val-data val.tar --json-text-key caption", "val"),
        "epoch": ("--train-data train-{0..2}.tar",),
        "bad samples": ("--train-data val.tar",),
        "damaged": ("--train-data train-0.tar::cut.tar",),
        "bucketing": ("--train-data train-0.tar --length-bucketing",),
        "upsampled": (
            "--train-data train-{0..1}.tar::train-2.tar --dataset-resampled "
            "--train-data-upsampling-factors 1::4 --train-num-samples 96",
        ),
    }
    return results | {name: outcome(clip_loader, *given) for name, given in loaders.items()}


def timm_loader(split, size=4, *, package=timm_adapter, loader_options=None, **options):
    dataset = package.create_dataset("wds/", options.pop("root", "."), split, **options)
    own = {"is_training": options.get("is_training", False), "num_workers": 0, "device": CPU}
    return dataset, package.create_loader(dataset, 8, size, **own | (loader_options or {}))


def labelled(loader):
    return [x for pictures, y in loader for x in zip(y.tolist(), sums_of(pictures), strict=True)]


def timm_loop(ranks, workers, *, resume=None, last_step=None, prefetches=True):
    """The wheel has no train.py. These are its steps, with timm's task, saver and prefetcher."""

    def job(rank, join):
        join()
        model = timm.create_model("test_vit", img_size=8, patch_size=4, depth=1, num_classes=48)
        task = ClassificationTask(model, torch.nn.CrossEntropyLoss(), device=CPU)
        optimizer = timm.optim.create_optimizer_v2(model, "sgd", lr=0.01)
        start = resume_task_checkpoint(task, resume, optimizer) if resume else 0
        task.prepare_distributed()
        shared = {"distributed": True, "num_workers": workers, "use_prefetcher": prefetches}
        dataset, loader = timm_loader("train", 8 // ranks, is_training=True, loader_options=shared)
        start = timm_adapter.keep_position(loader, optimizer, resume, start)
        os.makedirs(folder := f"timm-{ranks}-{workers}", exist_ok=True)
        places = {"checkpoint_dir": folder, "recovery_dir": folder}
        saver, steps = CheckpointSaver(model, optimizer, task=task, **places), []
        for epoch in range(start, 2):
            dataset.set_epoch(epoch)
            for pictures, labels in loader:
                task(pictures, labels)["loss"].backward()
                optimizer.step()
                optimizer.zero_grad()
                steps.append(labelled([(pictures, labels)]))
                if len(steps) == last_step:
                    if rank == 0:
                        saver.save_recovery(epoch)
                    return steps
            if rank == 0:
                saver.save_checkpoint(epoch, metric=epoch)
        return steps

    return on_ranks(job, ranks)


def timm_validation(rank, join):
    join()
    shared = {"loader_options": {"distributed": True}}
    sizes = [len(labels) for _, labels in timm_loader("nine.tar", 4, **shared)[1]]
    return labelled(timm_loader("validation", 2, **shared)[1]), sizes


def timm_rows(split, **options):
    return outcome(lambda: labelled(timm_loader(split, **options)[1]))


def timm_mixup():
    options = {"collate_fn": timm.data.FastCollateMixup(num_classes=48, label_smoothing=0)}
    _, loader = timm_loader("train", is_training=True, loader_options=options)
    was_enabled, loader.mixup_enabled = loader.mixup_enabled, False
    return [was_enabled, sorted(int(x) for _, y in loader for x in y.nonzero()[:, 1])]


def timm_results():
    plain = SimpleNamespace(**vars(timm.data) | {"create_dataset": timm_adapter.create_dataset})
    return {
        "whole": timm_loop(1, 0),
        "killed": timm_loop(2, 0, last_step=8),
        "resumed": timm_loop(1, 2, resume="timm-2-0/recovery-1-0.pth.tar"),
        "next epoch": timm_loop(1, 1, resume="timm-2-0/last.pth.tar", prefetches=False),
        "shared validation": on_ranks(timm_validation),
        "validation": timm_rows("validation"),
        "own validation": timm_rows("validation", package=timm.data),
        "relabelled": timm_rows("relabelled"),
        "own relabelled": timm_rows("relabelled", package=timm.data),
        "mapped": timm_rows("train-{0..1}.tar|32", class_map={x: x % 2 for x in range(32)}),
        "unmapped": timm_rows("train", class_map={0: 1}),
        "wrong key": timm_rows("validation", target_key="absent"),
        "damaged": timm_rows("cut.tar"),
        "pipe": timm_rows("validation", root=f"pipe:cat {os.getcwd()}"),
        "command": timm_rows("validation", root="pipe:touch ran; cat ."),
        "own loader": timm_rows("train", package=plain),
        "mixup": outcome(timm_mixup),
        "filenames": outcome(lambda: timm_loader("validation")[1].dataset.filenames()),
    }


torch.set_num_threads(1)
Path("results.json").write_text(json.dumps({"open_clip": clip_results(), "timm": timm_results()}))
