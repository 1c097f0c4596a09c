"""Channels, editing codes and modes of CEA-608."""

import numpy as np
import pytest

from facetracks.transforms.captions.cea608 import Cea608Decoder
from tests.support.captions import add_odd_parity, list_cues

POP_ON, PAINT_ON, ROLL_UP, TEXT_SERVICE = (bytes([0x14, command]) * 2 for command in (0x20, 0x29, 0x25, 0x2A))
DISPLAY, ERASE, BACKSPACE, RETURN = (bytes([0x14, command]) * 2 for command in (0x2F, 0x2C, 0x21, 0x2D))
LAST_ROW = b"\x14\x70" * 2
CHANNEL_2_CAPTION = b"\x1c\x20\x1c\x70HOLA\x1c\x2f"


@pytest.mark.parametrize(
    ("data_by_time", "expected_cues"),
    [
        (
            {1: POP_ON + LAST_ROW + b"HE" + CHANNEL_2_CAPTION + POP_ON + b"RE", 2: DISPLAY, 3: b"\x1c\x2c", 4: ERASE},
            [(2, 4, "HERE")],
        ),
        ({1: POP_ON + LAST_ROW + b"NEXX" + BACKSPACE * 2 + b"WS", 2: DISPLAY, 4: ERASE}, [(2, 4, "NEWS")]),
        ({1: POP_ON + LAST_ROW + b"CAFE\x12\x21\x12\x21 \0\x11\x37\x11\x37", 2: DISPLAY}, [(2, 9, "CAFÉ ♪")]),
        ({1: ROLL_UP, 2: RETURN + b"NEWS" + TEXT_SERVICE + b"HTTP", 4: ROLL_UP + b"!!"}, [(2, 9, "NEWS!!")]),
        (
            {1: PAINT_ON + LAST_ROW, 2: b"ONE.", 3: ERASE, 5: PAINT_ON + LAST_ROW, 6: b"TWO.", 7: LAST_ROW, 8: b"3."},
            [(2, 3, "ONE."), (6, 7, "TWO."), (8, 9, "3.")],
        ),
        (
            {1: POP_ON + LAST_ROW + b"ONE.", 2: DISPLAY, 3: PAINT_ON + LAST_ROW, 4: b"TWO."}
            | {5: POP_ON + LAST_ROW + b"3.", 6: DISPLAY},
            [(2, 3, "ONE."), (4, 5, "TWO."), (6, 9, "3.")],
        ),
    ],
    ids=["channel-2", "backspace", "special-characters", "text-service", "paint-on", "mode-changes"],
)
def test_decoder_returns_displayed_text_of_channel_1(data_by_time, expected_cues):
    decoder = Cea608Decoder()
    for time, data in data_by_time.items():
        pairs = np.frombuffer(add_odd_parity(data), np.uint8).reshape(-1, 2)
        decoder.push_codes(time + np.arange(len(pairs)) / 30, np.insert(pairs, 0, 0xFC, axis=1))

    assert list_cues(decoder.take_transcript(9, is_final=True)) == expected_cues
