"""Takes the place of `import webdataset as wds`. Every name that is not here is webdataset's own.

Ultar reads, splits and shuffles. The stages for each sample stay webdataset's.
"""

from typing import Any

import webdataset as _original

from ultar_dataloader.adapters.webdataset.datasets import (
    DataPipeline,
    FluidWrapper,
    RandomMix,
    RoundRobin,
    WebDataset,
)
from ultar_dataloader.adapters.webdataset.loader import WebLoader

__all__ = ["DataPipeline", "FluidWrapper", "RandomMix", "RoundRobin", "WebDataset", "WebLoader"]
__all__ += [name for name in vars(_original) if name[0] != "_" and name not in __all__]


def __getattr__(name: str) -> Any:
    return getattr(_original, name)
