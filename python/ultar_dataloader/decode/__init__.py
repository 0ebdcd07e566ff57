"""Decoders for a stream's `decode=`. Each is a function of one payload, and can be called alone."""

from ultar_dataloader.decode.audio import Audio
from ultar_dataloader.decode.clip import Clip
from ultar_dataloader.decode.crop import Crop, crop_of
from ultar_dataloader.decode.decoder import file
from ultar_dataloader.decode.frames import Frames
from ultar_dataloader.decode.image import Image, Mask
from ultar_dataloader.views.attached import Excerpt

__all__ = ["Audio", "Clip", "Crop", "Excerpt", "Frames", "Image", "Mask", "crop_of", "file"]
