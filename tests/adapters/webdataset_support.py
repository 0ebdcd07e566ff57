"""Small shards, and pipelines over them."""

import io
import tarfile

COUNT = 90


def write_shards(folder, numbers=range(COUNT)):
    for shard in range(3):
        with tarfile.open(folder / f"{shard}.tar", "w") as tar:
            for i in numbers[shard * len(numbers) // 3 : (shard + 1) * len(numbers) // 3]:
                for field, value in {"cls": str(i), "json": "{" if i % 11 == 5 else "{}"}.items():
                    info = tarfile.TarInfo(f"{i:04}.{field}")
                    info.size = len(value)
                    tar.addfile(info, io.BytesIO(value.encode()))
    return f"{folder}/{{0..2}}.tar"


def numbers(batches):
    return [int(x) for batch in batches for x in batch[0]]


def labels(wds, urls, **options):
    return wds.WebDataset(urls, shardshuffle=False, **options).decode(only="cls").to_tuple("cls")


def lossy(wds, urls, **options):
    dataset = wds.WebDataset(urls, shardshuffle=False, **options).shuffle(50, seed=1)
    decoded = dataset.decode(handler=wds.ignore_and_continue)
    return decoded.select(lambda x: x["cls"] % 7).to_tuple("cls")


SURVIVORS = [i for i in range(COUNT) if i % 7 and i % 11 != 5]
