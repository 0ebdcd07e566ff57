"""Read a folder of indexed shards from Python and from Lua, and compare the two: FOLDER."""

import sys
from pathlib import Path

import ultar_dataloader as ultar


def main(folder: str) -> None:
    dataset = ultar.Dataset(folder)
    sample = dataset[7]
    print(dataset)
    print(f"row 7 is {sample['__key__']} of {sample['__url__']}: {sample['json'].decode()}")

    script = Path(__file__).parent / "lua" / "shuffle.lua"
    from_lua = ultar.DataLoader.from_file(script, config={"folder": folder, "seed": 1})
    from_python = dataset.stream(shuffle=True, seed=1)
    for row, sample in zip(from_lua, from_python, strict=True):
        if row[".jpg"] != sample["jpg"]:
            sys.exit(f"Lua and Python disagree at {sample['__key__']}")
    print(f"Lua and Python gave the same {len(dataset)} images in the same shuffled order")


if __name__ == "__main__":
    main(sys.argv[1])
