"""The old names of classes and attributes, by which pickles of earlier releases call them."""

import importlib
import sys
import types
from typing import Any

_PACKAGE = "ultar_dataloader"

_MOVED = {
    "_layer": {"Layer": "shards.shard_set.ShardSet"},
    "_origin": {"Origin": "shards.inputs.Inputs"},
    "_rack": {"Rack": "views.reader.RowReader"},
    "_table": {"Table": "views.view.View", "Part": "views.view.Part"},
    "indexing": {"index": "shards.indexing.index"},
    "keyed.key_index": {"KeyIndex": "keys.key_index.KeyIndex"},
    "keyed.lookup": {"Lookup": "keys.lookup.Lookup"},
    "remote.settings": {"Settings": "storage.settings.Settings"},
    "remote.storage": {"Storage": "storage.storage.Storage"},
    "remote.urls": {"Secret": "storage.urls.Secret", "Secrets": "storage.urls.Secrets"},
    "remote.versions": {"Version": "storage.remote.versions.Version"},
    "stream.columns": {"Column": "views.columns.Column"},
}

_ATTRIBUTES = {"_table": "_view", "_rack": "_reader", "origin": "inputs"}


def restore(self: object, state: dict[str, Any]) -> None:
    """The `__setstate__` of a class with a renamed attribute."""
    vars(self).update({_ATTRIBUTES.get(name, name): value for name, value in state.items()})


def install() -> None:
    for name in _MOVED:
        sys.modules[f"{_PACKAGE}.{name}"] = _OldModule(f"{_PACKAGE}.{name}")


class _OldModule(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        moved = _MOVED[self.__name__.removeprefix(f"{_PACKAGE}.")]
        if name not in moved:
            raise AttributeError(name)
        module, _, new_name = moved[name].rpartition(".")
        return getattr(importlib.import_module(f"{_PACKAGE}.{module}"), new_name)
