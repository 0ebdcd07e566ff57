"""`Output`: the form in which pixels are given."""

from typing import Any, Literal

from ultar_dataloader.util.arguments import choice
from ultar_dataloader.util.extras import imported

Output = Literal["array", "tensor", "pil"]

_OUTPUTS: tuple[Output, ...] = ("array", "tensor", "pil")


def checked(output: Output) -> Output:
    if choice("output", output, _OUTPUTS) == "tensor":
        imported("torch", extra="torch")
    return output


def converted(pixels: Any, output: Output) -> Any:
    """From a picture's array, or a clip's. torch has the channels before the rows."""
    if output == "tensor":
        import torch

        tensor = torch.from_numpy(pixels)
        return tensor if pixels.ndim == 2 else tensor.movedim(-1, -3)
    if output == "pil":
        from PIL import Image

        return list(map(Image.fromarray, pixels)) if pixels.ndim == 4 else Image.fromarray(pixels)
    return pixels
