import numpy as np
import pytest
from matplotlib import font_manager

from facetracks.transforms.export.contact_sheet import render_contact_sheet
from facetracks.transforms.export.encoding import encode_video


@pytest.fixture
def render_text(tmp_path, monkeypatch):
    """A function that returns the contact sheet of one clip with a given text, on a system without fonts."""
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    (tmp_path / "clip.mp4").write_bytes(encode_video([np.full((144, 96), 128, np.uint8)] * 5, np.empty(0), "mp4"))
    clip = {"clip_id": "clip", "video_file": "clip.mp4", "frames": 5}
    return lambda text: render_contact_sheet(str(tmp_path), [clip | {"text": text}])


def test_contact_sheet_draws_distinct_glyphs_for_other_scripts(render_text):
    texts = None, "???", "γεω", "λξπ", "мир", "ếệộ", "long " * 100

    assert len({render_text(text) for text in texts}) == len(texts)


def test_contact_sheet_omits_text_that_no_font_covers(render_text):
    assert render_text("hello 你好") == render_text(None)
