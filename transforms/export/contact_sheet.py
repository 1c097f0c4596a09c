"""A contact sheet of a corpus. It is decoded from the exported files, so it shows what a training tool will read."""

import io
import math

import av
import numpy as np
from PIL import Image, ImageDraw

from facetracks.transforms import storage
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.fonts import FontSelector

_MAX_CLIP_COUNT = 60
_CLIPS_PER_ROW = 3
_FRAMES_PER_CLIP = 5
# Sizes, in pixels.
_THUMBNAIL_SIZE = 96
_FONT_SIZE = 12
_LINE_HEIGHT = 17
_PADDING = 8
_STRIP_WIDTH = _FRAMES_PER_CLIP * _THUMBNAIL_SIZE
_TILE_WIDTH = _STRIP_WIDTH + _PADDING
_TILE_HEIGHT = _THUMBNAIL_SIZE + 2 * _LINE_HEIGHT + _PADDING
_MAX_ID_LENGTH = 64  # the characters that fit under a clip's frames
_MAX_TEXT_LENGTH = 120  # more characters than fit
_GRAY = (170, 170, 170)
_WHITE = (255, 255, 255)


def render_contact_sheet(corpus_path: str, clips: list[Row]) -> bytes:
    """Return a PNG of frames from an evenly spaced sample of `clips`, which are rows of the `clips` table."""
    clip_indices = np.linspace(0, len(clips) - 1, min(len(clips), _MAX_CLIP_COUNT)).round().astype(int)
    row_count = math.ceil(len(clip_indices) / _CLIPS_PER_ROW)
    sheet = Image.new("RGB", (_CLIPS_PER_ROW * _TILE_WIDTH, row_count * _TILE_HEIGHT))
    fonts = FontSelector(_FONT_SIZE)
    for tile_index, clip_index in enumerate(clip_indices):
        tile = Image.new("RGB", (_TILE_WIDTH, _TILE_HEIGHT))
        _draw_frames(tile, corpus_path, clips[clip_index])
        _draw_caption(tile, clips[clip_index], fonts)
        row, column = divmod(tile_index, _CLIPS_PER_ROW)
        sheet.paste(tile, (column * _TILE_WIDTH, row * _TILE_HEIGHT))
    buffer = io.BytesIO()
    sheet.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _draw_frames(tile: Image.Image, corpus_path: str, clip: Row) -> None:
    """Draw evenly spaced frames of `clip`."""
    frame_indices = ((np.arange(_FRAMES_PER_CLIP) + 0.5) * clip["frames"] / _FRAMES_PER_CLIP).astype(int).tolist()
    data = storage.read_bytes(storage.join_path(corpus_path, clip["video_file"]))
    with av.open(io.BytesIO(data), "r") as container:
        container.streams.video[0].cctx.thread_count = 1
        frames = (frame for index, frame in enumerate(container.decode(video=0)) if index in frame_indices)
        for column, frame in enumerate(frames):
            thumbnail = frame.to_ndarray(width=_THUMBNAIL_SIZE, height=_THUMBNAIL_SIZE, format="rgb24", threads=1)
            tile.paste(Image.fromarray(thumbnail), (column * _THUMBNAIL_SIZE, 0))


def _draw_caption(tile: Image.Image, clip: Row, fonts: FontSelector) -> None:
    """Draw the id of `clip` and, if a font can, as much of its text as fits."""
    draw = ImageDraw.Draw(tile)
    draw.text((0, _THUMBNAIL_SIZE + 1), clip["clip_id"][-_MAX_ID_LENGTH:], _GRAY, fonts.ascii_font)
    text = (clip["text"] or "")[:_MAX_TEXT_LENGTH]
    if font := fonts.find_font(text):
        while font.getlength(text) > _STRIP_WIDTH:
            text = text[:-1]
        draw.text((0, _THUMBNAIL_SIZE + _LINE_HEIGHT), text, _WHITE, font)
