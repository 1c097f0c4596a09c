"""Audio damage and codec changes."""

import numpy as np
import pytest

from facetracks.models.speaker.audio_features import SAMPLE_RATE
from tests.support.audio_tracks import NOISE, SPEECH, Track, read_selected_audio, write_tracks
from tests.support.commands import index_in_process

AUDIO_PID = 257
LONG_SPEECH = np.tile(SPEECH, 3)


def damage_ts_packets(path, damage_type, start_fraction, end_fraction):
    """Damage the audio TS packets between two fractions of their count."""
    packets = np.fromfile(path, np.uint8).reshape(-1, 188)
    indices = np.flatnonzero((packets[:, 1] & 0x1F).astype(int) << 8 | packets[:, 2] == AUDIO_PID)
    first_index = round(start_fraction * len(indices))
    indices = indices[first_index : max(round(end_fraction * len(indices)), first_index + 1)]
    if damage_type == "lost":
        packets = np.delete(packets, indices, axis=0)
    else:
        original = packets.copy()
        packets[indices, 4:] = np.random.default_rng(0).integers(0, 256, (len(indices), 184))
        if damage_type == "scrambled":
            packets[indices, 3] |= 0x80
        else:
            pes_starts = indices[packets[indices, 1] & 0x40 > 0]
            packets[pes_starts, :20] = original[pes_starts, :20]
    packets.tofile(path)


def get_damage(video):
    return [time for interval in video["damage"] for time in interval.values()]


@pytest.mark.parametrize(
    ("codec", "damage_type", "start", "end"),
    [
        ("mp2", "lost", 0.3, 0.5),
        ("mp2", "lost", 0.5, 0.5),
        ("aac", "lost", 0.5, 0.5),
        ("ac3", "lost", 0.5, 0.5),
        ("ac3", "lost", 0.5, 1),
        ("mp2", "scrambled", 0.3, 0.5),
        ("mp2", "undecodable", 0.3, 0.5),
        ("aac", "undecodable", 0.3, 0.5),
    ],
)
def test_damaged_audio_makes_file_partial(tmp_path, codec, damage_type, start, end):
    path = write_tracks(tmp_path / "clip.ts", Track([LONG_SPEECH], codec))
    damage_ts_packets(path, damage_type, start, end)

    (video,) = index_in_process(path, chunk_seconds=5)["videos"]

    assert video["status"] == "partial"
    assert "audio lost at" in video["error"]
    assert get_damage(video) == pytest.approx([12 * start, 12 * end], abs=0.5)


def test_wholly_scrambled_audio_makes_file_partial(tmp_path):
    path = write_tracks(tmp_path / "clip.ts", Track([SPEECH], "mp2"))
    damage_ts_packets(path, "scrambled", 0, 1)

    (video,) = index_in_process(path)["videos"]

    assert (video["status"], video["error"]) == ("partial", "the audio is scrambled")


@pytest.mark.parametrize("file_name", ["clip.mkv", "clip.mp4"])
@pytest.mark.parametrize(("drop", "expected_damage"), [(range(50, 100), [1.05, 2.1]), (range(100, 999), [])])
def test_audio_gap_is_damage_but_early_end_is_not(tmp_path, file_name, drop, expected_damage):
    path = write_tracks(tmp_path / file_name, Track([SPEECH], "aac"), drop=drop)

    (video,) = index_in_process(path)["videos"]

    assert get_damage(video) == pytest.approx(expected_damage, abs=0.1)


@pytest.mark.parametrize("second_pid", [256, 300])
@pytest.mark.parametrize("codecs", [("mp2", "ac3"), ("ac3", "mp2"), ("mp2", "aac"), ("aac", "eac3")])
def test_reader_follows_codec_change(tmp_path, codecs, second_pid):
    first = write_tracks(tmp_path / "first.ts", Track([SPEECH + NOISE], codecs[0]), start=1)
    second_track = Track([SPEECH, SPEECH], codecs[1])
    second = write_tracks(tmp_path / "second.ts", second_track, start=5, mpegts_start_pid=str(second_pid))
    path = tmp_path / "clip.ts"
    path.write_bytes(first.read_bytes() + second.read_bytes())

    samples = read_selected_audio(path, seconds=8)
    (video,) = index_in_process(path, chunk_seconds=5)["videos"]

    assert samples[4 * SAMPLE_RATE :].std() == pytest.approx(SPEECH.std(), rel=0.1)
    assert "audio" not in (video["error"] or "")
