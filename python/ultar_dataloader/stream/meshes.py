"""What torch's device meshes tell of ranks that share one model, and so need the same batches."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ultar_dataloader.errors import RankError
from ultar_dataloader.util.instances import instances_of

_MODEL_WORDS = {"tp", "pp", "cp", "sp", "mp", "tensor", "pipeline", "context", "sequence", "model"}
"""The first words of the usual names. "dp_cp" is another view of ranks that "cp" has too."""


def refuse_shared_models(distributed: Any) -> None:
    """For a stream that has taken its rank among all, without being told to."""
    for name, size in _dimensions(distributed):
        if size > 1 and name.lower().split("_")[0] in _MODEL_WORDS:
            raise RankError(
                f"the {size} ranks along {name!r} of a device mesh share one model, but would get "
                "different rows; give the stream the data-parallel group, as in "
                'group=mesh.get_group("dp"), or world_size=1 if all ranks share the model. If '
                "each rank is to get other rows, give group=torch.distributed.group.WORLD"
            )


def _dimensions(distributed: Any) -> Iterator[tuple[str, int]]:
    # A group outlives its mesh.
    for group in list(distributed.distributed_c10d._world.pg_names):
        if group.group_desc.startswith("mesh_"):
            yield group.group_desc.removeprefix("mesh_"), group.size()
    # A dimension that has all ranks gets no group of its own.
    for mesh in instances_of(distributed.device_mesh.DeviceMesh):
        with contextlib.suppress(AttributeError):  # Its constructor may have failed.
            yield from zip(mesh.mesh_dim_names or (), mesh.shape, strict=False)
