"""Arrays of positions or places as short text: their differences, deflated, in base64."""

import base64
import zlib
from typing import Any

from ultar_dataloader.checkpoint.state import damaged
from ultar_dataloader.util.arguments import POSITION_MAX
from ultar_dataloader.views.view import Numbers

COUNT_MAX = 2**26
"""No state lists more, nor any two that lie further apart."""


def packed(numbers: Any) -> str:
    if not len(numbers):
        return ""
    import numpy as np

    # With the same byte of all differences together, most of the data is a run of zeros.
    planes = np.diff(numbers, prepend=0).astype("<i8").view("u1").reshape(-1, 8).T
    return base64.b64encode(zlib.compress(planes.tobytes(), 1)).decode()


def unpacked(text: str, name: str) -> Numbers:
    import numpy as np

    try:
        inflater = zlib.decompressobj()
        data = inflater.decompress(base64.b64decode(text, validate=True), 8 * COUNT_MAX)
        planes = np.frombuffer(data, "u1").reshape(8, len(data) // 8)
    except (ValueError, zlib.error):
        raise damaged(name) from None
    numbers = planes.T.copy().view("<i8").ravel().cumsum()
    if (text and not inflater.eof) or ((numbers < 0) | (numbers > POSITION_MAX)).any():
        raise damaged(name)
    return numbers
