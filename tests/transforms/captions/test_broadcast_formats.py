"""TTML, SCC and EBU STL files."""

import struct

import pytest

from facetracks.transforms.captions.alignment import find_timecode_origin
from tests.support.captions import add_odd_parity, list_cues, read_sidecar

TTML_TEXT = """<tt xmlns="http://www.w3.org/ns/ttml" xmlns:tts="http://www.w3.org/ns/ttml#styling"
  xmlns:ttp="http://www.w3.org/ns/ttml#parameter" ttp:frameRate="25" ttp:tickRate="1000" xml:lang="de">
<head><styling><style xml:id="yellow" tts:color="yellow"/></styling></head>
<body><div begin="10s">
  <p begin="00:00:00:10" end="1500t">Eins,
    zwei.<br/><span style="yellow">Drei.</span></p>
  <p begin="soon" end="3s">Malformed</p>
  <p><span begin="3s" dur="1s"><span tts:ruby="container"><span tts:ruby="base">漢</span><span
    tts:ruby="text">かん</span></span></span></p>
</div></body></tt>"""


@pytest.mark.parametrize("name", ["a.ttml", "a.xml"])
def test_ttml_is_read(tmp_path, name):
    transcript = read_sidecar(tmp_path / name, TTML_TEXT)

    assert list_cues(transcript) == [(10.4, 11.5, "Eins, zwei. >> Drei."), (13, 14, "漢")]
    assert transcript.language == "de"


def test_ttml_agents_are_speakers(tmp_path):
    text = """<tt xmlns="http://www.w3.org/ns/ttml" xmlns:ttm="http://www.w3.org/ns/ttml#metadata" xml:lang="en">
    <head><metadata><ttm:agent xml:id="a"><ttm:name type="full">Ann Lee</ttm:name></ttm:agent></metadata></head>
    <body><div ttm:agent="a">
      <p begin="1s" end="2s">Hello <span xml:lang="fr">madame</span></p>
      <p begin="2s" end="3s">well <span ttm:agent="b">no</span></p>
      <p begin="3s" end="4s" ttm:agent="b">Bye</p>
    </div></body></tt>"""

    transcript = read_sidecar(tmp_path / "a.ttml", text)

    expected = [("Ann Lee", "Hello madame"), (None, "well >> no"), ("b", "Bye")]
    assert [(cue.speaker, cue.text) for cue in transcript.cues] == expected
    assert transcript.language == "en"


def test_other_xml_is_skipped(tmp_path):
    assert read_sidecar(tmp_path / "a.xml", "<camera>").cues == ()


def build_scc(codes_by_timecode):
    lines = (f"{timecode}\t{add_odd_parity(codes).hex(' ', 2)}\n" for timecode, codes in codes_by_timecode.items())
    return "\n".join(["Scenarist_SCC V1.0\n", *lines])


@pytest.mark.parametrize(("separator", "expected_origin"), [(":", 3603.6), (";", 3599.996)])
def test_scc_pop_on_caption_follows_timecode(tmp_path, separator, expected_origin):
    codes = {f"01:00:01{separator}00": b"\x14\x20\x14\x70HI\x14\x2f", f"01:00:03{separator}00": b"\x14\x2c"}

    transcript = read_sidecar(tmp_path / "a.scc", build_scc(codes))

    origin = find_timecode_origin(transcript, 10, "01:00:00:00", 30000 / 1001)
    assert origin == pytest.approx(expected_origin, abs=0.001)
    (cue,) = transcript.cues
    assert (cue.start - origin, cue.end - origin) == pytest.approx((1.1, 3), abs=0.05)
    assert cue.text == "HI"


def test_scc_roll_up_line_is_read_once(tmp_path):
    lines = [b"GOOD EVENING", b"HERE IS THE NEWS", b"AT TEN"]
    codes = {f"00:00:0{2 * index}:00": b"\x14\x26\x14\x2d\x14\x70" + line for index, line in enumerate(lines)}

    transcript = read_sidecar(tmp_path / "a.scc", build_scc(codes))

    assert [cue.text.encode() for cue in transcript.cues] == lines
    assert [cue.start for cue in transcript.cues] == pytest.approx([0, 2, 4], abs=0.15)


def build_stl_block(number, second, text, is_comment=False):
    times = (10, 0, second, 5, 10, 0, second + 1, 0)
    return struct.pack("<BH13B", 0, number, 0xFF, 0, *times, 20, 2, is_comment) + text.ljust(112, b"\x8f")


def test_stl_is_read_without_comments(tmp_path):
    header = (b"850STL25.011000F".ljust(238) + b"00003").ljust(1024)
    blocks = [
        build_stl_block(0, 1, b"\x0d\x0b\x0bO\xc1u est\x0a\x0a\x8a\x8a\x0d\x0b\x0ble caf\xc2e?"),
        build_stl_block(1, 2, b"Check this", is_comment=True),
        build_stl_block(2, 3, b"Oui.\x8a\x03Non."),
    ]

    transcript = read_sidecar(tmp_path / "a.stl", header + b"".join(blocks))

    assert list_cues(transcript) == [(36001.2, 36002, "Où est le café?"), (36003.2, 36004, "Oui. >> Non.")]
    assert transcript.language == "fr"


@pytest.mark.parametrize(
    ("program_start", "timecode", "expected_origin"),
    [(b"09595005", None, 35990.2), (b"09595005", "09:59:55:00", 35995), (b"00000000", None, 36000), (b"", None, 36000)],
)
def test_stl_program_start_applies_to_video_without_timecode(tmp_path, program_start, timecode, expected_origin):
    header = ((b"850STL25.011000F".ljust(238) + b"00001").ljust(256) + program_start).ljust(1024)

    transcript = read_sidecar(tmp_path / "a.stl", header + build_stl_block(0, 1, b"Oui."))

    assert find_timecode_origin(transcript, 60, timecode, 25) == expected_origin
