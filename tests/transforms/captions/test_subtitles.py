"""SRT, WebVTT and ASS files."""

import pytest

from tests.support.captions import list_cues, read_sidecar


def build_srt(middle_cue):
    return f"1\n00:00:01,000 --> 00:00:02,000\nOne\n\n2\n{middle_cue}\n\n3\n00:00:05,000 --> 00:00:06,000\n42\n"


@pytest.mark.parametrize(
    "timing", ["1.5 --> 2", "00:00:04,000 --> 00:00:03,000", "00:00:0x,000 --> 00:00:04,000", "00:00:03,000"]
)
def test_malformed_cue_is_skipped_with_warning(tmp_path, caplog, timing):
    transcript = read_sidecar(tmp_path / "a.srt", build_srt(f"{timing}\nTwo"))

    assert list_cues(transcript) == [(1, 2, "One"), (5, 6, "42")]
    assert "a.srt: 1 of 3 cues are malformed" in caplog.text


@pytest.mark.parametrize(
    "text", ["From 1:02:03.45 to 1:02:04.56", "10:30 --> 11:00", "1:02:03.45 - 1:02:04.56", "1984"]
)
def test_text_with_times_is_not_a_timing_line(tmp_path, text):
    transcript = read_sidecar(tmp_path / "a.srt", build_srt(f"00:00:03,000 --> 00:00:04,000\n{text}"))

    assert list_cues(transcript) == [(1, 2, "One"), (3, 4, text), (5, 6, "42")]


def test_ass_dialogue_is_read_once_with_speaker(tmp_path):
    text = r"""[Script Info]
[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Comment: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,Not speech
Dialogue: 0,0:00:01.00,0:00:02.50,Default,Anne,0,0,0,,{\i1}One,\Ntwo
Dialogue: 1,0:00:01.00,0:00:02.50,Default,Anne,0,0,0,,{\bord2}One,\Ntwo
Dialogue: 0,soon,0:00:04.00,Default,,0,0,0,,Malformed
Dialogue: 0,0:00:05.00,0:00:06.00,Default,,0,0,0,,Three
"""

    transcript = read_sidecar(tmp_path / "a.ass", text)

    assert list_cues(transcript) == [(1, 2.5, "One, two"), (5, 6, "Three")]
    assert transcript.cues[0].speaker == "Anne"


def test_truncated_srt_does_not_append_cue_number(tmp_path):
    transcript = read_sidecar(tmp_path / "a.srt", "1\n00:00:01,000 --> 00:00:02,000\nOne\n\n2\n")

    assert list_cues(transcript) == [(1, 2, "One")]


def test_vtt_cue_after_identifier_is_read_or_counted_as_malformed(tmp_path, caplog):
    text = "WEBVTT\n\nfirst\n00:01.000 --> 00:02.000 unknown\nOne\n\nsecond\n00:0x.000 --> 00:04.000\nTwo\n"

    assert list_cues(read_sidecar(tmp_path / "a.vtt", text)) == [(1, 2, "One")]
    assert "1 of 2 cues are malformed" in caplog.text
