"""Markup, and the speaker changes that it marks."""

import pytest

from facetracks.transforms.captions.cues import normalize_cues
from facetracks.transforms.captions.markup import parse_ass_cue, parse_html_cue
from facetracks.transforms.captions.speakers import has_speaker_change


def normalize_html_cue(text):
    (cue,) = normalize_cues([parse_html_cue(0, 1, text)])
    return cue


@pytest.mark.parametrize(
    "text", ["if a<b and c>d", "if u<v and w>x", r"Open C:\News\home", r"\\News\hd", "Press <Enter>", "R&D&copy", "{a}"]
)
def test_plain_text_is_unchanged(text):
    assert normalize_html_cue(text).text == text


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("<ruby>漢<rp>(</rp><rt>かん</rt><rp>)</rp>字<rt>じ</ruby>です", "漢字です"),
        ('<font face="Arial" size=3>One</font><br/>two\\Nthree <blink>four</blink>', "One two three four"),
        ("<v Anne>Ready</v> <v Bob>no</v>", "Ready >> no"),
        ('<font color="#ffff00">Ready?</font>\n<font color="#00ffff">No.</font>', "Ready? >> No."),
    ],
)
def test_markup_is_removed(text, expected_text):
    assert normalize_html_cue(text).text == expected_text


@pytest.mark.parametrize(
    "text",
    [
        "<v Anne>Ready\n<v Bob>no",
        "Ready? <c.yellow>No.</c>",
        "<c.cyan>I was going</c>\n<c.yellow>no you were not</c>",
        "\u2013 Ready\n\u2013 no",
        "Ready? \u2014No.",
        "I was going\n- No",
        "I was going\nJOSÉ: No",
        "Ready? MAN 2: No.",
        "Anne: Ready\nBob: No",
    ],
)
def test_speaker_change_is_kept(text):
    cue = normalize_html_cue(text)

    assert has_speaker_change(cue.text)
    assert cue.speaker is None


@pytest.mark.parametrize(
    ("text", "expected_speaker"),
    [
        ("<v.loud Anne Lee>Ready?</v>\n<v Anne Lee>Good.</v>", "Anne Lee"),
        ("ANNE: Ready?", "ANNE"),
        ("DR. LEE: Ready?", "DR. LEE"),
        ("Visit <font color=red>Paris</font> today", None),
        ("<c.yellow>Ready?</c>\n<c.yellow>Good.</c>", None),
        ("He said\n\u2013 and I quote \u2013 no", None),
        ("THE ANSWER\nIS: NO", None),
    ],
)
def test_one_speaker_has_no_change(text, expected_speaker):
    cue = normalize_html_cue(text)

    assert not has_speaker_change(cue.text)
    assert cue.speaker == expected_speaker


def test_ass_drawings_and_comments_are_removed():
    text = r"{\p1}m 0 0 l 9 9{\p0}{note}a<b\Nc.{\c&H00FFFF&}\NNo."

    assert [cue.text for cue in normalize_cues([parse_ass_cue(0, 1, text)])] == ["a<b c. >> No."]
