"""Parse SRT, WebVTT and ASS files."""

import re
import warnings

from facetracks.transforms.captions.cues import CaptionFormatError, Cue, ParsedCaptions
from facetracks.transforms.captions.markup import parse_ass_cue, parse_html_cue

_TIME = r"(?:(?:\d{1,4}:)?\d\d?:\d\d?[.,]\d+|\d{1,4}:\d\d?:\d\d?(?::\d{3})?)"
_TIMING_LINE = re.compile(
    rf"\s*(?:\d+\s+)?(?P<start>{_TIME})\s*(?P<arrow>[-\u2013\u2014>\u2192][- >]*?)\s*(?P<end>{_TIME})(?:\s+\w+:\S+)*\s*"
)
_MALFORMED_TIMING_LINE = re.compile(r"\s*-?\d[^>]*->|\s*\d+:\d\d:\S*\s*-*\s*$|\s*\S*\s*-->")
# The next cue's number.
_LAST_LINE_NUMBER = re.compile(r"^[ \t]*\d+\s*\Z", re.MULTILINE)
_LAST_BLOCK_NUMBER = re.compile(r"(?<=\n)[ \t]*\n\d+\s*\Z")
_ASS_TIME = re.compile(r"\s*-?\d{1,2}:\d\d?:\d\d?(?:[.,]\d+)?\s*")


def parse_subtitles(text: str) -> ParsedCaptions:
    """Parse SRT or WebVTT `text`.

    pysubs2 is not used, because it starts a cue at any line that contains two times, and appends a malformed cue to
    the previous one.
    """
    is_vtt = text.lstrip().startswith("WEBVTT")
    lines = re.split(r"\r*\n|\r", text.replace("\ufeff", "").rstrip("\x1a"))
    timing_indices = [index for index in range(len(lines)) if _is_timing_line(lines, index, is_vtt)]
    if not timing_indices and text.strip() and not is_vtt:
        raise CaptionFormatError("the file contains no SRT or WebVTT cues")
    has_cue_numbers = any(line.strip().isdigit() for line in lines[: min(timing_indices, default=0)])
    cues = []
    for index, next_index in zip(timing_indices, [*timing_indices[1:], len(lines)]):
        cue_text = "\n".join(lines[index + 1 : next_index])
        if is_vtt:
            cue_text = f"\n{cue_text}".partition("\n\n")[0]  # then come notes, and the next cue's identifier
        else:
            precedes_number = has_cue_numbers and next_index < len(lines)
            cue_text = (_LAST_LINE_NUMBER if precedes_number else _LAST_BLOCK_NUMBER).sub("", cue_text)
        if match := _TIMING_LINE.match(lines[index]):
            cues.append(parse_html_cue(_parse_time(match["start"]), _parse_time(match["end"]), cue_text))
    if timing_indices and not cues:
        raise CaptionFormatError("the cue times are not of the form 00:01:02,345 --> 00:01:03,456")
    return ParsedCaptions(cues, malformed_count=len(timing_indices) - len(cues))


def parse_ass(text: str) -> ParsedCaptions:
    """Parse ASS or SSA `text`."""
    import pysubs2

    if "[events]" not in text.lower():
        raise CaptionFormatError("the file is not ASS or SSA: it has no [Events] section")
    # Each event is parsed separately, because one malformed line makes pysubs2 reject its whole input.
    event_lines = [line for line in map(str.strip, text.splitlines()) if line.startswith("Dialogue:")]
    cues: list[Cue] = []
    for line in event_lines:
        fields = line.split(",")
        if len(fields) < 10 or not all(map(_ASS_TIME.fullmatch, fields[1:3])):
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                (event,) = pysubs2.SSAFile.from_string(f"[Events]\n{line}", "ssa" if "Marked" in fields[0] else "ass")
        except ValueError:
            continue
        cues.append(parse_ass_cue(event.start / 1000, event.end / 1000, event.text, event.name.strip() or None))
    # A styled line is often drawn in several layers.
    return ParsedCaptions(list(dict.fromkeys(cues)), malformed_count=len(event_lines) - len(cues))


def _is_timing_line(lines: list[str], index: int, is_vtt: bool) -> bool:
    """Return whether `lines[index]` starts a cue, even a malformed one. Within a cue's text, only a valid one does."""
    line = lines[index]
    match = _TIMING_LINE.match(line)
    if match and match["arrow"].startswith("-->"):
        return True
    earlier_line, previous_line = map(str.strip, ["", "", *lines[max(index - 2, 0) : index]][-2:])
    follows_identifier = "-->" not in previous_line if is_vtt else previous_line.isdigit()
    starts_block = not previous_line or (follows_identifier and not earlier_line)
    return starts_block and bool(match or _MALFORMED_TIMING_LINE.match(line))


def _parse_time(text: str) -> float:
    """Return the seconds in `text`, which matches `_TIME`."""
    fields = text.replace(",", ".").split(":")
    if len(fields) == 4:
        fields[2:] = [".".join(fields[2:])]
    return round(sum(float(field) * 60**power for power, field in enumerate(reversed(fields))), 3)
