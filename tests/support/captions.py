"""Sample captions."""

from facetracks.transforms.captions.sidecar import SidecarFile, read_transcript

EXPECTED_CUES = [(0.5, 1.25, "Où est le café?"), (1.5, 2.0, "It's 3 & <2, no?")]
SRT_TEXT = """1
00:00:00,500 --> 00:00:01,250
<i>Où est</i>
le café?

2
00:00:01,500 --> 00:00:02,000
{\\an8}It's 3 & <2, no?
"""


def get_cues(tables):
    """Return the start time, end time and text of each row of `captions`."""
    return [(row["start_time"], row["end_time"], row["text"]) for row in tables["captions"]]


def read_sidecar(path, content):
    """Write the text or bytes `content` to `path`, and return its transcript."""
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_transcript(SidecarFile(str(path), None, 0, 0.0))


def list_cues(transcript):
    """Return the start, end and text of each cue, with times rounded to 10 ms."""
    return [(round(cue.start, 2), round(cue.end, 2), cue.text) for cue in transcript.cues]


def add_odd_parity(data):
    return bytes(byte if byte.bit_count() % 2 else byte | 0x80 for byte in data)
