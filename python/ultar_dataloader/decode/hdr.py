"""Brings frames of high dynamic range into the range and the colours of ordinary video."""

import functools
from typing import Any

_PQ, _HLG = 16, 18
_BT2020 = 9
"""These three are codes of ITU-T H.273."""

_WHITE_NITS, _PEAK_NITS = 203, 1000
"""The white of paper in ITU-R BT.2408, and the screen that most video is graded on."""

_KNEE = 0.6
"""Darker colours stay as they are, as a share of that white."""

_LEVEL_COUNT = 2**14

_TO_BT709 = ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187))


def is_hdr(frame: Any) -> bool:
    return frame.color_trc in (_PQ, _HLG)


def tone_mapped(pixels: Any, frame: Any) -> Any:
    """From the frame's RGB in 16 bits to ordinary RGB in 8."""
    import numpy as np

    light = _light_of_codes(frame.color_trc)[pixels >> 4]
    if frame.color_trc == _HLG:
        # Its codes tell of the scene, which a screen shows with more contrast.
        light *= (light @ np.array([0.2627, 0.678, 0.0593], "f4"))[..., None] ** 0.2
        light *= _PEAK_NITS / _WHITE_NITS
    if frame.color_primaries == _BT2020:
        light = (light @ np.array(_TO_BT709, "f4").T).clip(0)
    # All channels are dimmed alike, so that a bright colour keeps its hue.
    brightest = np.maximum(np.maximum(light[..., 0], light[..., 1]), light[..., 2]).clip(_KNEE)
    excess = brightest - _KNEE
    light *= ((_KNEE + excess / (1 + excess / (1 - _KNEE))) / brightest)[..., None]
    return _codes_of_light()[(light * (_LEVEL_COUNT - 1)).astype(np.uint16)]


@functools.cache
def _light_of_codes(transfer: int) -> Any:
    """For codes of 12 bits, by the curves of ITU-R BT.2100."""
    import numpy as np

    codes = np.linspace(0, 1, 2**12)
    if transfer == _HLG:
        bright = (np.exp((codes - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(codes <= 0.5, codes**2 / 3, bright).astype("f4")
    root = codes ** (1 / 78.84375)
    share = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    return (share * 10_000 / _WHITE_NITS).astype("f4")


@functools.cache
def _codes_of_light() -> Any:
    import numpy as np

    return (255 * np.linspace(0, 1, _LEVEL_COUNT) ** (1 / 2.4)).round().astype(np.uint8)
