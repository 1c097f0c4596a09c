"""Conversion of SRT, WebVTT and ASS markup to plain text that keeps its speaker changes."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from facetracks.transforms.captions.cues import Cue
from facetracks.transforms.captions.speakers import ends_sentence, has_speaker_change

_HTML_TOKEN = re.compile(
    r"""
    (?:(?<!\w)|(?=<v\S*\s+[^a-z]))<v(?:\.[\w.-]+)?\s+(?P<voice>[^<>\n]+)>  # but not "u<v and w>x"
    | <lang\s+[\w-]+>
    | <(?P<slash>/?)(?P<tag>[a-zA-Z][\w:]*)(?P<classes>\.[\w.#-]+)?(?P<attributes>\s+[\w:-]+\s*=[^<>]*)?\s*/?>
    | <[\d:.]*:[\d:.]+>                                                    # WebVTT word timestamp
    | \{(?P<overrides>\\[^{}]*)\}                                          # ASS override block
    | \x1b\[[\d;]*m                                                        # ANSI color code
    """,
    re.VERBOSE,
)
_HTML_TAGS = frozenset("b big br c div em font i lang p rb ruby s small span strong sub sup u v".split())  # noqa: SIM905
_COLOR_TAGS = ("c", "font", "span")
_COLOR_ATTRIBUTE = re.compile(r"(?<![\w-])color\s*[=:]\s*[\"']?#?(\w+)")
_COLOR_CLASS = re.compile(r"\.(white|lime|green|cyan|red|yellow|magenta|blue|black)\b")
_DEFAULT_COLORS = ("white", "fff", "ffffff", "ffffffff", "00ffffff")
_RUBY_ANNOTATION = re.compile(r"<(r[tp])(?:\.[\w.-]+)?>.*?(?:</\1>|(?=</ruby>|<r[tp]>))", re.IGNORECASE | re.DOTALL)
_ENTITY = re.compile(r"&#?\w+;")
# Converters leave ASS escapes in SRT files. The first group is a Windows path, such as C:\News.
_PATH_OR_ASS_ESCAPE = re.compile(r"((?:\b[A-Za-z]:|\\|(?<!\S)\.\.?)\\\S*)|\\[Nh]")
_ASS_BLOCK = re.compile(r"(?<!\\)\{([^{}]*)\}")
_ASS_COLOR = re.compile(r"\\(?:1?c(?![a-z])(?:&H([0-9a-fA-F]+))?|r)")
_ASS_DRAWING = re.compile(r"\{[^{}]*\\p[1-9][^{}]*\}[^{]*")
_ASS_ESCAPES = {"\\N": "\n", "\\n": " ", "\\h": " ", "\\{": "{", "\\}": "}"}


class Span(NamedTuple):
    text: str
    color: str | None = None  # in lower case
    voice: str | None = None


def parse_html_cue(start: float, end: float, text: str) -> Cue:
    """Return the cue for the SRT or WebVTT `text`."""
    spans = _split_html_spans(_RUBY_ANNOTATION.sub("", text))
    return build_cue(start, end, (span._replace(text=_unescape_html_text(span.text)) for span in spans))


def parse_ass_cue(start: float, end: float, text: str, voice: str | None = None) -> Cue:
    """Return the cue for the text field of an ASS event."""
    parts = _ASS_BLOCK.split("{}" + _ASS_DRAWING.sub("", text))
    spans = []
    color = None
    for overrides, part in zip(parts[1::2], parts[2::2]):
        color = _apply_ass_color(overrides, color)
        spans.append(Span(re.sub(r"\\.", lambda match: _ASS_ESCAPES.get(match[0], match[0]), part), color, voice))
    return build_cue(start, end, spans)


def build_cue(start: float, end: float, spans: Iterable[Span]) -> Cue:
    """Join `spans`, with ">>" at each speaker change. The cue has a `speaker` if it has exactly one voice."""
    text = ""
    previous_span = None
    voices = set()
    for span in spans:
        if any(map(str.isalnum, span.text)):
            if previous_span and _is_new_speaker(previous_span, span, text):
                indent = span.text[: -len(span.text.lstrip())]
                is_marked = has_speaker_change(" ".join(f"{text} {span.text}".split()))
                text += "" if is_marked else f"{indent} >> "
                span = span if is_marked else span._replace(text=span.text.lstrip())
            previous_span = span
            voices.add(span.voice)
        text += span.text
    return Cue(start, end, text, speaker=voices.pop() if len(voices) == 1 else None)


def _is_new_speaker(previous_span: Span, span: Span, previous_text: str) -> bool:
    if span.voice != previous_span.voice:
        return span.voice is not None
    previous_color, color = (None if each.color in _DEFAULT_COLORS else each.color for each in (previous_span, span))
    if color == previous_color or span.voice:
        return False
    # Within a sentence, one color marks emphasis or karaoke progress.
    starts_line = previous_text.rstrip(" ").endswith("\n") or span.text.lstrip(" ").startswith("\n")
    is_capitalized = span.text.lstrip()[0].isupper()
    is_highlight = starts_line and not is_capitalized and not (color and previous_color) and span.text.islower()
    interrupts = bool(color and previous_color) and is_capitalized
    return ends_sentence(previous_text) or interrupts or (starts_line and not is_highlight)


def _split_html_spans(text: str) -> Iterator[Span]:
    colors: list[str | None] = [None]  # a stack, with an item for each open tag of `_COLOR_TAGS`
    voice = None
    offset = 0
    for match in _HTML_TOKEN.finditer(text):
        tag = (match["tag"] or "").lower()
        if tag and tag not in _HTML_TAGS and f"</{tag}>" not in text.lower():
            continue  # plain text, such as "Press <Enter>"
        yield Span(text[offset : match.start()] + ("\n" if tag == "br" else ""), colors[-1], voice)
        offset = match.end()
        if match["voice"] or tag == "v":
            voice = html.unescape(match["voice"] or "").strip() or None
        elif match["overrides"]:
            colors[-1] = _apply_ass_color(match["overrides"], colors[-1])
        elif tag in _COLOR_TAGS and match["slash"]:
            colors = colors[:-1] or [None]
        elif tag in _COLOR_TAGS:
            color_match = _COLOR_CLASS.search(match["classes"] or "") or _COLOR_ATTRIBUTE.search(match[0].lower())
            colors.append(color_match[1] if color_match else colors[-1])
    yield Span(text[offset:], colors[-1], voice)


def _unescape_html_text(text: str) -> str:
    text = _PATH_OR_ASS_ESCAPE.sub(lambda match: match[1] or _ASS_ESCAPES[match[0]], text)
    return _ENTITY.sub(lambda match: html.unescape(match[0]), text)


def _apply_ass_color(overrides: str, color: str | None) -> str | None:
    """Return the text color after the ASS override tags `overrides`, given the `color` before them."""
    colors: list[str] = _ASS_COLOR.findall(overrides)
    return (colors[-1].lower() or None) if colors else color
