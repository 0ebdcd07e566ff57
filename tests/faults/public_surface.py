"""Prints all that users may rely on: names, signatures, commands, flags and Lua functions."""

import argparse
import inspect
import re
import sys
import typing
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))

import ultar_dataloader
import ultar_dataloader.torch
from support import REPOSITORY, run_index
from ultar_dataloader import cli
from ultar_dataloader.order.plans import Plan

HEADER = """\
# The public surface. A line that changes or goes breaks someone's code.
# After an intended change: python tests/faults/public_surface.py > tests/faults/public_surface.txt
"""

_PROTOCOLS = {
    f"__{name}__"
    for name in ["init", "len", "iter", "next", "getitem", "contains", "bool", "enter", "exit"]
}


def signature_of(function):
    """Without annotations, whose text differs between releases of Python."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            (keywords,) = typing.get_args(parameter.annotation)
            parameters += [
                inspect.Parameter(name, parameter.KEYWORD_ONLY, default=...)
                for name in sorted(keywords.__annotations__)
            ]
        else:
            parameters.append(parameter.replace(annotation=parameter.empty))
    text = str(inspect.Signature(parameters))
    return re.sub(r"Ellipsis|<object object at \w+>", "...", text)


def class_lines(name, kind):
    own = [x for x in kind.__mro__ if x.__module__.startswith("ultar_dataloader")]
    bases = [x.__name__ for x in kind.__bases__ if not x.__name__.startswith(("_", "Generic"))]
    yield f"class {name}({', '.join(bases)})"
    members = {x: None for each in own for x in inspect.get_annotations(each)}
    members |= {x: value for each in reversed(own) for x, value in vars(each).items()}
    if issubclass(kind, ultar_dataloader.Stream):
        # Users get these from `Dataset.stream` and `mix`.
        del members["__init__"]
    if issubclass(kind, Plan):
        # Users only make these, and hand them to a stream.
        members = {"__init__": members["__init__"]}
    for member, value in sorted(members.items()):
        # Only its stream calls a loader's `follow`.
        if not member.startswith(("_", "follow")) or member in _PROTOCOLS:
            function = getattr(value, "__func__", value)
            yield f"{name}.{member}{signature_of(function) if inspect.isfunction(function) else ''}"


def python_lines(prefix="", module=ultar_dataloader):
    for name in sorted(module.__all__):
        if inspect.isclass(value := getattr(module, name)):
            yield from class_lines(prefix + name, value)
        elif inspect.ismodule(value):
            yield from python_lines(f"{name}.", value)
        else:
            yield f"{prefix}{name}{signature_of(value)}"


def command_lines(words, parser):
    yield words
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in sorted(action.choices.items()):
                yield from command_lines(f"{words} {name}", command)
        elif action.dest != "help":
            flags = " ".join(action.option_strings) or action.metavar or action.dest
            facts = {
                "choices": action.choices and list(action.choices),
                "values": action.nargs,
                "default": action.default or None,
                "required": action.required or None,
            }
            told = [f"{name}={value}" for name, value in facts.items() if value is not None]
            yield " ".join([words, flags, *told])


def indexer_lines():
    for flags in re.findall(r"(?m)^  (-\S.*?)(?:  |$)", run_index("--help").stdout):
        yield f"ultar-index {flags}"


def lua_lines():
    """Another test holds the stubs to what the modules have."""
    for stub in sorted(REPOSITORY.glob("lua-types/ultar/*.lua")):
        for found in re.finditer(r"(?m)^function (.*?\))|^---@(field \S+)", stub.read_text()):
            yield f"lua ultar.{stub.stem}: {found[1] or found[2]}"


def text():
    commands = command_lines("ultar-dataloader", cli._build_parser())
    python = [*python_lines(), *python_lines("torch.", ultar_dataloader.torch)]
    return HEADER + "\n".join([*python, *commands, *indexer_lines(), *lua_lines()]) + "\n"


if __name__ == "__main__":
    print(text(), end="")
