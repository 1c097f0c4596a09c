"""Decode channel CC1 of CEA-608 captions.

FFmpeg's decoder mixes the channels, ignores backspace, and starts a paint-on caption at the previous erasure. So the
codes are filtered before it receives them.
"""

import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

import av

from facetracks.models.arrays import ByteArray, FloatArray
from facetracks.transforms.captions.cues import Cue, Transcript, normalize_cues
from facetracks.transforms.captions.ffmpeg_decoder import decode_cues

DECODER_NAME = "cc_dec"
CODE_BYTES = 3
_FIELD_1_HEADER = b"\xfc"
_TYPE_MASK = 0b111  # cc_valid and cc_type
_PADDING = 0x80
_ERASE_DISPLAY_CODE = b"\xfc\x94\x2c"  # makes the decoder output the text that was on screen
_CHANNEL_2_BIT = 0x08
# The first byte of a command, and the second bytes of some commands, without parity.
_COMMAND_PREFIXES = (0x14, 0x15)
_BACKSPACE = 0x21
_MODES = {0x20: "pop-on", 0x25: "roll-up", 0x26: "roll-up", 0x27: "roll-up", 0x29: "paint-on"}
_TEXT_SERVICE_COMMANDS = (0x2A, 0x2B)
_MAX_REPEAT_SECONDS = 0.15  # a control code is sent twice, in consecutive frames
_MAX_PAINT_PAUSE_SECONDS = 0.5  # a row that is painted after a longer pause starts a new cue


class Cea608Decoder:
    """Convert a stream of CEA-608 codes to cues."""

    def __init__(self) -> None:
        self._codec: Any = av.CodecContext.create(DECODER_NAME, "r")
        self._codec.pkt_timebase = Fraction(1, 1000)
        self._cues: list[Cue] = []
        self._last_taken_start = -math.inf
        self._is_channel_1 = True
        self._is_text_service = False
        self._mode: str | None = None
        self._previous_control: tuple[bytes, float] | None = None  # the code and its time
        self._pending_cells: list[bytes] = []  # the codes of each character that a backspace can still delete
        self._paint_start: float | None = None
        self._last_cell_time = 0.0
        self._painted_rows: set[tuple[int, int]] = set()

    def push_codes(self, times: FloatArray, codes: ByteArray) -> None:
        """Decode the next (n, 3) `codes`, which occur at the (n,) `times` in seconds."""
        for time, code in zip(times.tolist(), codes):
            self._filter_code(time, code.tobytes())

    def take_transcript(self, end_time: float, is_final: bool) -> Transcript:
        """Return the cues not yet taken that started before `end_time` and have left the screen.

        `is_final` marks the end of the stream, which also ends the cue that is on screen.
        """
        if is_final:
            self._decode_code(end_time, _ERASE_DISPLAY_CODE)
        started_cues = [cue for cue in self._cues if cue.start < end_time]
        new_cues = [cue for cue in normalize_cues(started_cues, is_roll_up=True) if cue.start > self._last_taken_start]
        self._last_taken_start = max([self._last_taken_start, *(cue.start for cue in started_cues)])
        # The last cue is kept, because the next one may repeat its lines.
        self._cues = [cue for cue in self._cues if cue.start >= self._last_taken_start]
        return Transcript("CEA-608", None, tuple(new_cues))

    def _filter_code(self, time: float, code: bytes) -> None:
        first, second = code[1] & 0x7F, code[2] & 0x7F
        is_field_1 = code[0] & _TYPE_MASK == _FIELD_1_HEADER[0] & _TYPE_MASK
        if not is_field_1 or not (first or second) or code[2].bit_count() % 2 == 0:
            return
        previous_control, self._previous_control = self._previous_control, None
        if not 0x10 <= first < 0x20:
            if self._is_channel_1 and not self._is_text_service and not 0 < first < 0x10:
                for character in (byte for byte in code[1:] if byte & 0x7F >= 0x20):
                    self._add_cell(time, _FIELD_1_HEADER + bytes([character, _PADDING]))
        elif not previous_control or previous_control[0] != code or time - previous_control[1] > _MAX_REPEAT_SECONDS:
            self._previous_control = code, time
            self._is_channel_1 = not first & _CHANNEL_2_BIT
            if self._is_channel_1:
                self._apply_control_code(time, code, first, second)

    def _apply_control_code(self, time: float, code: bytes, first: int, second: int) -> None:
        command = second if first in _COMMAND_PREFIXES and second < 0x40 else None
        if command in _TEXT_SERVICE_COMMANDS:
            self._is_text_service = True
        elif command in _MODES:
            self._is_text_service = False
            if self._mode not in (None, _MODES[command]):  # FFmpeg would lose or delay the displayed text
                self._decode_code(time, _ERASE_DISPLAY_CODE)
            self._mode = _MODES[command]
        if self._is_text_service:
            return
        if command == _BACKSPACE:
            del self._pending_cells[-1:]
        elif first == 0x11 and second < 0x40:  # a special character, or a style that occupies a cell
            self._add_cell(time, code)
        elif first in (0x12, 0x13) and second < 0x40 and self._pending_cells:  # replaces the previous character
            self._pending_cells[-1] += code
        else:
            if second >= 0x40 and self._mode == "paint-on":
                self._start_painted_row(time, (first, second & 0x20))
            self._decode_code(time, code)

    def _start_painted_row(self, time: float, row: tuple[int, int]) -> None:
        """End the paint-on cue if `row` overwrites it, or follows a pause."""
        follows_pause = time - self._last_cell_time > _MAX_PAINT_PAUSE_SECONDS
        if self._paint_start is not None and (follows_pause or row in self._painted_rows):
            self._decode_code(time, _ERASE_DISPLAY_CODE)
        self._painted_rows.add(row)

    def _add_cell(self, time: float, code: bytes) -> None:
        self._pending_cells.append(code)
        self._last_cell_time = time
        if self._mode == "paint-on" and self._paint_start is None:
            self._paint_start = time

    def _decode_code(self, time: float, code: bytes) -> None:
        """Decode the pending characters, and then the control `code`."""
        packet: Any = av.Packet(b"".join(self._pending_cells) + code)
        packet.pts = round(time * 1000)
        self._pending_cells.clear()
        for cue in decode_cues(self._codec, packet, time):
            self._cues.append(cue if self._paint_start is None else replace(cue, start=self._paint_start))
            self._paint_start = None
            self._painted_rows.clear()
