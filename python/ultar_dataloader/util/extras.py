"""Libraries that come with an extra."""

import importlib
from typing import Any


def imported(module: str, *, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this takes {module}: pip install 'ultar-dataloader[{extra}]'"
        ) from error
