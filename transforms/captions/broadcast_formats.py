"""Parse TTML, SCC and EBU STL files with ttconv."""

import io
import logging
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

from ttconv import model
from ttconv.imsc import attributes
from ttconv.imsc import reader as ttml_reader
from ttconv.scc import reader as scc_reader
from ttconv.stl import reader as stl_reader
from ttconv.stl.datafile import DataFile
from ttconv.style_properties import StyleProperties
from ttconv.time_code import SmpteTimeCode

from facetracks.transforms.captions.cues import CaptionFormatError, Cue, ParsedCaptions, TimecodeFormat
from facetracks.transforms.captions.markup import Span, build_cue

_TTML_NAMESPACE = "http://www.w3.org/ns/ttml"
_DRAFT_TTML_NAMESPACE = re.compile(r"http://www\.w3\.org/2006/\d\d/ttaf1")  # DFXP
_RUBY_ATTRIBUTE = f"{{{_TTML_NAMESPACE}#styling}}ruby"
_RUBY_ANNOTATION_ROLES = frozenset(("text", "textContainer", "delimiter"))
_ID_ATTRIBUTE = "{http://www.w3.org/XML/1998/namespace}id"
_LANGUAGE_ATTRIBUTE = "{http://www.w3.org/XML/1998/namespace}lang"
_AGENT_NAME = f"{{{_TTML_NAMESPACE}#metadata}}agent"  # of both the element and the attribute that refers to it
_AGENT_PREFIX = "agent:"
_TTML_TIME = re.compile(r"\d{2,}:\d\d:\d\d(?:\.\d+|:\d{2,})?|\d+(?:\.\d+)?(?:h|m|s|ms|f|t)")
_SCC_LINE = re.compile(r"(\d\d:\d\d:\d\d[:;.,]\d\d)\s+((?:[0-9a-fA-F]{4}\s*)+)")
_STL_HEADER_BYTES = 1024
_STL_BLOCK_BYTES = 128
_STL_COMMENT_FLAG_OFFSET = 15
_STL_PROGRAM_START = slice(256, 264)  # the header's TCP field: HHMMSSFF


def parse_ttml(text: str) -> ParsedCaptions:
    """Parse `text` in TTML, or a profile of it such as IMSC, EBU-TT, SMPTE-TT or DFXP."""
    try:
        root = ElementTree.fromstring(_DRAFT_TTML_NAMESPACE.sub(_TTML_NAMESPACE, text.lstrip()))
    except ElementTree.ParseError as error:
        raise CaptionFormatError(f"the file is not valid XML: {error}") from error
    malformed_count = 0
    for paragraph in list(root.iterfind(".//{*}p")):
        # ttconv ignores a malformed time, which would extend the cue to the start or the end of the video.
        if not all(_TTML_TIME.fullmatch(paragraph.get(name, "0s")) for name in ("begin", "end", "dur")):
            paragraph.clear()
            malformed_count += 1
    _remove_ruby_annotations(root)
    _remove_implicit_ends(root)
    _store_agents_as_languages(root)
    captions = _read_document("TTML", ttml_reader.to_model, ElementTree.ElementTree(root))
    return replace(captions, malformed_count=malformed_count, timecode_format=_get_ttml_timecode_format(root))


def parse_scc(text: str) -> ParsedCaptions:
    """Parse channel CC1 of the Scenarist `text`."""
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("Scenarist_SCC")]
    matches = list(filter(None, map(_SCC_LINE.fullmatch, lines)))
    if lines and not matches:
        raise CaptionFormatError("the file is not SCC: no line consists of a timecode and hexadecimal codes")
    valid_text = "\n".join(f"{match[1]}\t{' '.join(match[2].split())}" for match in matches)
    captions = _read_document("SCC", scc_reader.to_model, valid_text)
    timecode_format = TimecodeFormat(30000 / 1001, is_drop_frame=any(match[1][8] != ":" for match in matches))
    return replace(
        captions, malformed_count=len(lines) - len(matches), timecode_format=timecode_format, is_roll_up=True
    )


def parse_stl(data: bytes) -> ParsedCaptions:
    """Parse `data` in the format of EBU Tech 3264, whose header gives the character set."""
    if data[3:6] != b"STL" or len(data) < _STL_HEADER_BYTES:
        raise CaptionFormatError("the file is not EBU STL: it has no GSI block")
    offsets = range(_STL_HEADER_BYTES, len(data), _STL_BLOCK_BYTES)
    blocks = [data[offset : offset + _STL_BLOCK_BYTES] for offset in offsets]
    complete_blocks = [block for block in blocks if len(block) == _STL_BLOCK_BYTES]
    subtitle_blocks = [block for block in complete_blocks if not block[_STL_COMMENT_FLAG_OFFSET]]
    file = io.BytesIO(data[:_STL_HEADER_BYTES] + b"".join(subtitle_blocks))
    captions = _read_document("EBU STL", stl_reader.to_model, file)
    rate = DataFile(data[:_STL_HEADER_BYTES]).get_fps()
    start_fields = re.findall(r"\d\d", data[_STL_PROGRAM_START].decode("latin-1"))
    program_start = ":".join(start_fields) if len(start_fields) == 4 else None
    timecode_format = TimecodeFormat(float(rate), SmpteTimeCode(0, 0, 0, 0, rate).is_drop_frame(), program_start)
    return replace(captions, malformed_count=len(blocks) - len(complete_blocks), timecode_format=timecode_format)


def _remove_ruby_annotations(root: ElementTree.Element) -> None:
    """Keep only the base text of ruby. ttconv drops ruby within a span, and ignores a role that a style gives."""
    style_roles = {style.get(_ID_ATTRIBUTE): style.get(_RUBY_ATTRIBUTE) for style in root.iterfind(".//{*}style")}
    for span in root.findall(".//{*}span"):
        roles = {span.attrib.pop(_RUBY_ATTRIBUTE, None), *map(style_roles.get, span.get("style", "").split())}
        if roles & _RUBY_ANNOTATION_ROLES:
            span.text = None
            del span[:]


def _remove_implicit_ends(root: ElementTree.Element) -> None:
    """Give each container an empty child without an end.

    ttconv ends a container with its last child, but omits the container's `begin` from that time. A sequence needs
    those ends.
    """
    if root.find(".//*[@timeContainer='seq']") is not None:
        return
    for paragraph in root.findall(".//{*}p"):
        paragraph.text = paragraph.text or ""
    for division in root.findall(".//{*}div"):
        ElementTree.SubElement(division, f"{{{_TTML_NAMESPACE}}}p").text = ""


def _store_agents_as_languages(root: ElementTree.Element) -> None:
    """Put the name of each `ttm:agent` in `xml:lang`, the only free-form attribute that ttconv keeps."""
    names = {agent.get(_ID_ATTRIBUTE): agent.findtext("{*}name", "").strip() for agent in root.iter(_AGENT_NAME)}
    for element in root.iterfind(f".//*[@{_AGENT_NAME}]"):
        if agent_ids := element.attrib[_AGENT_NAME].split():
            name = ", ".join(names.get(agent_id) or agent_id for agent_id in agent_ids)
            element.set(_LANGUAGE_ATTRIBUTE, _AGENT_PREFIX + name)


def _get_ttml_timecode_format(root: ElementTree.Element) -> TimecodeFormat | None:
    if attributes.TimeBaseAttribute.extract(root) is not attributes.TimeBase.smpte:
        return None
    is_drop_frame = attributes.DropModeAttribute.extract(root) is not attributes.DropMode.nonDrop
    return TimecodeFormat(float(attributes.FrameRateAttribute.extract(root)), is_drop_frame)


def _read_document(format_name: str, read_model: Callable[[Any], Any], content: object) -> ParsedCaptions:
    logging.getLogger("ttconv").setLevel(logging.CRITICAL + 1)  # it logs every style that it does not support
    try:
        document = read_model(content)
    except Exception as error:  # ttconv has no exception type of its own
        raise CaptionFormatError(f"the file is not valid {format_name}: {error}") from error
    if document is None:
        raise CaptionFormatError(f"the file is not {format_name}")
    body = document.get_body()
    elements = () if body is None else body.dfs_iterator()
    cues = [cue for element in elements if isinstance(element, model.P) for cue in _convert_paragraph(element)]
    return ParsedCaptions(cues, document.get_lang() or None)


def _convert_paragraph(paragraph: Any) -> Iterator[Cue]:
    """Yield the cue for `paragraph`, unless it has no text. It lasts while any of its text is displayed."""
    spans = []
    intervals = []
    for element in paragraph.dfs_iterator():
        if isinstance(element, model.Br):
            spans.append(Span("\n"))
        elif isinstance(element, model.Text):
            ancestors = _list_ancestors(element)
            keeps_newlines = ancestors[-1].get_space() is model.WhiteSpaceHandling.PRESERVE
            text = element.get_text() if keeps_newlines else element.get_text().replace("\n", " ")
            spans.append(Span(text, _get_color(ancestors), _get_agent(ancestors)))
            if text.strip():
                intervals.append(_compute_interval(ancestors))
    if intervals:
        starts, ends = zip(*intervals)
        yield build_cue(min(starts), max(ends), spans)


def _list_ancestors(element: Any) -> list[Any]:
    """Return the ancestors of `element`, from the body to its parent."""
    parent = element.parent()
    return [] if parent is None else [*_list_ancestors(parent), parent]


def _get_color(ancestors: list[Any]) -> str | None:
    colors = [color for ancestor in ancestors if (color := ancestor.get_style(StyleProperties.Color))]
    return bytes(colors[-1].components[:3]).hex() if colors else None


def _get_agent(ancestors: list[Any]) -> str | None:
    tags = [tag for ancestor in ancestors if (tag := ancestor.get_lang()).startswith(_AGENT_PREFIX)]
    return tags[-1].removeprefix(_AGENT_PREFIX) if tags else None


def _compute_interval(ancestors: list[Any]) -> tuple[float, float]:
    """Return the start and end of the last of `ancestors`. An element's times count from its parent's start."""
    start = 0.0
    end = math.inf
    for element in ancestors:
        if element.get_end() is not None:
            end = min(end, start + element.get_end())
        start += element.get_begin() or 0
    return start, end
