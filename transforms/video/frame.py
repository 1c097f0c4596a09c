"""A decoded video frame."""

import math
from dataclasses import dataclass, replace
from typing import Any

from facetracks.models.arrays import Mask, Pixels
from facetracks.models.imaging.yuv_image import YuvImage


@dataclass(frozen=True, slots=True)
class Frame:
    picture: YuvImage
    pts_seconds: float  # the source's own timestamp; NaN if it has none
    damaged_frame_count: int = 0  # frames that are corrupt or lost, at this frame or just after it
    position: int = 0  # the byte offset of its packet
    caption_codes: bytes = b""  # CEA-608, three bytes each
    av_frame: Any = None  # the decoder's frame, of which `picture` is a view
    is_skipped: bool = False  # True if the decoder skipped it, so that `picture` repeats the previous frame's
    number: int = 0  # the `frame` column of the tables; too high if earlier chunks have undecodable packets
    time: float = math.nan  # the `time` column of the tables, in seconds
    skin: Mask | None = None  # after `PrescreenSkin`: a coarse grid over the image, true where it has skin color

    @property
    def rgb(self) -> Pixels:
        """A new uint8 (height, width, 3) array of the frame as a player displays it."""
        return self.picture.to_rgb()

    def with_rgb(self, rgb: Pixels) -> Frame:
        """Return this frame with the pixels of `rgb`, a uint8 (height, width, 3) array."""
        return replace(self, picture=YuvImage.from_rgb(rgb, self.picture.color_space), av_frame=None)
