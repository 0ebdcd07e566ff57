"""Makes the streams that the states in `golden/resumes.json` are of.

The first state of a case, and the marks of the rows that come next, are from a release that wrote
versions 1 and 2. A second one is the same in version 3.
"""

import itertools
import json

import ultar_dataloader as ultar
from stories import WINDOW_TOKENS, others, stories
from support import REPOSITORY

CASES = json.loads((REPOSITORY / "tests/golden/resumes.json").read_text())

RECIPES = {
    "whole": lambda ds, at: ds,
    "split": lambda ds, at: ds.split([8, 2])[0],
    "table": lambda ds, at: ds.join(at.path / "table.csv"),
    "left join": lambda ds, at: ds.join(at.path / "labels", "left"),
    "windows": lambda ds, at: ds.windows("tok", dtype="u2", length=WINDOW_TOKENS),
}


def folders_in(path):
    return {x.path.name: x for x in itertools.chain(*stories(path))} | others(path)


def maker_of(case, folders):
    folders, arguments = folders | {"a": folders[case["folder"]]}, dict(case["arguments"])
    made = {name: folders[name].made_by(RECIPES[case["recipe"]]) for name in case.get("mix", "a")}
    marks = [mark // 2 for _, own in made.values() for mark in own]
    if "plan" in case:
        arguments["plan"] = getattr(ultar, case["plan"])([1 + x % 7 % 3 for x in marks], 4)
    if "weights" in case:
        arguments["weights"] = [case["weights"][x % 5] for x in marks]
    datasets = {name: dataset for name, (dataset, _) in made.items()}
    if "mix" in case:
        return lambda: ultar.mix(datasets, case["mix"], allow_changes=True, **arguments)
    return lambda: datasets["a"].stream(allow_changes=True, **arguments)
