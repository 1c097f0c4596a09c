"""Selection of a font that can draw a text, among those of Pillow, Matplotlib and the system."""

import os
import unicodedata
from contextlib import suppress
from functools import cached_property

from PIL import ImageFont, features

type Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_RIGHT_TO_LEFT_CLASSES = ("R", "AL")
_PLACEHOLDER_FONT_NAME = "LastResort"  # maps every character to a symbol for its script


class FontSelector:
    """Selects fonts of `size` pixels. It searches the installed fonts only for text that is not ASCII."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.ascii_font: Font = ImageFont.load_default(size)

    def find_font(self, text: str) -> Font | None:
        """Return a font that has every character of `text`, or None if `text` cannot be drawn correctly."""
        if text.isascii():
            return self.ascii_font
        if any(map(_requires_shaping, text)) and not features.check("raqm"):
            return None
        from matplotlib.ft2font import FT2Font

        for path in self._font_paths:
            with suppress(OSError, RuntimeError):  # The file is damaged, or is a bitmap font of another size.
                if all(map(FT2Font(path).get_char_index, map(ord, set(text)))):
                    font = ImageFont.truetype(path, self._size)
                    self._font_paths.insert(0, path)  # The next text is probably in the same script.
                    return font
        return None

    @cached_property
    def _font_paths(self) -> list[str]:
        from matplotlib import font_manager, get_data_path

        system_paths = sorted(path for path in font_manager.findSystemFonts() if _PLACEHOLDER_FONT_NAME not in path)
        return [os.path.join(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), *system_paths]


def _requires_shaping(character: str) -> bool:
    is_right_to_left = unicodedata.bidirectional(character) in _RIGHT_TO_LEFT_CLASSES
    return is_right_to_left or unicodedata.category(character).startswith("M")
