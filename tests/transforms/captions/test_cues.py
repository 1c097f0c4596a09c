"""Normalization of cues."""

from tests.support.commands import index_in_process


def test_roll_up_lines_are_kept_once_and_repeated_speech_twice(clip):
    cues = [(0, 1, "one"), (1, 1.01, "one"), (1.01, 2, "one\ntwo"), (2, 3, "two\nthree"), (4, 5, "No."), (5, 6, "No.")]
    blocks = "".join(f"\n00:{start:06.3f} --> 00:{end:06.3f}\n{text}\n" for start, end, text in cues)
    clip.with_suffix(".vtt").write_text(f"WEBVTT\n{blocks}")

    tables = index_in_process(clip)

    assert [row["text"] for row in tables["captions"]] == ["one", "two", "three", "No.", "No."]
