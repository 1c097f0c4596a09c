"""The choice of audio track and channels."""

import wave

import numpy as np
import pytest

import facetracks
from facetracks.transforms.video.container import UnreadableVideoError
from tests.support.audio_tracks import (
    NOISE,
    SECONDS,
    SILENCE,
    SPEECH,
    TONE,
    TRANSLATION,
    Track,
    plan_audio,
    read_selected_audio,
    write_tracks,
)
from tests.support.commands import index_in_process
from tests.support.synthetic_speech import generate_syllables, render_talking_frames

FIRST_HALF = np.arange(len(SPEECH)) < len(SPEECH) / 2
FIRST_SECOND = np.arange(len(SPEECH)) < len(SPEECH) / SECONDS
INTERVIEW = np.where(FIRST_HALF, SPEECH, TRANSLATION)
TIMES = np.linspace(0, SECONDS, len(SPEECH), endpoint=False)
GATED_TONE = TONE * (TIMES % 1 > 0.25)
PIANO = TONE * np.exp(-3 * (3 * TIMES % 1))
BASS_MUSIC = 0.3 * TRANSLATION + 0.05 * np.sin(2 * np.pi * 55 * TIMES)


@pytest.fixture(scope="module")
def talking_frames():
    person = ("admiral", 240, 125, 130, generate_syllables(1, (0, SECONDS)))
    return list(render_talking_frames(np.arange(25 * SECONDS) / 25, person))


@pytest.mark.parametrize(
    ("file_name", "track", "expected_channels"),
    [
        ("stereo.mp4", Track([SPEECH + NOISE, 0.5 * SPEECH], "aac"), None),
        ("stereo.mkv", Track([SPEECH, SPEECH]), None),
        ("interview.mov", Track([SPEECH * FIRST_HALF, TRANSLATION * ~FIRST_HALF]), None),
        ("bleed.mov", Track([INTERVIEW * (0.1 + FIRST_HALF), INTERVIEW * (0.1 + ~FIRST_HALF)]), None),
        ("short_question.mov", Track([SPEECH * FIRST_SECOND, TRANSLATION * ~FIRST_SECOND]), None),
        ("surround.ts", Track([NOISE, NOISE, SPEECH, SILENCE, NOISE, NOISE], "ac3", "5.1(side)"), None),
        ("surround.mkv", Track([NOISE, NOISE, SPEECH, SILENCE, NOISE, NOISE]), None),
        ("surround.mp4", Track([NOISE, NOISE, SPEECH, SILENCE, *[NOISE] * 4], "aac", "7.1"), None),
        ("no_speech.mov", Track([TONE, NOISE]), None),
        ("dead_channel.mp4", Track([SILENCE, SPEECH], "aac"), (2,)),
        ("tone.ts", Track([TONE, SPEECH], "mp2"), (2,)),
        ("proxy.mp4", Track([SPEECH, SPEECH, TRANSLATION, *[SILENCE] * 3], "aac", "5.1"), (1, 2)),
        ("score.mov", Track([PIANO, PIANO, SPEECH, *[SILENCE] * 3], layout="5.1"), None),
        ("dual_mono.ts", Track([SPEECH, TRANSLATION], "mp2"), (1,)),
        ("dual_mono.mxf", Track([SPEECH, TRANSLATION]), (1,)),
        ("languages.mxf", Track([SPEECH + NOISE, SPEECH + NOISE, TRANSLATION, TRANSLATION]), (1, 2)),
        ("languages.mov", Track([SPEECH, SPEECH, TRANSLATION, TRANSLATION, SILENCE, SILENCE], layout="5.1"), (1, 2)),
        ("effects_first.mxf", Track([NOISE, TONE, SPEECH, SPEECH, SILENCE, SILENCE]), (3, 4)),
        ("crosstalk.mxf", Track([0.02 * SPEECH, SILENCE, SPEECH, TONE]), (3,)),
        ("labeled.mov", Track([*[SILENCE] * 3, SPEECH, *[SILENCE] * 4], layout="7.1"), (4,)),
        ("wide.mxf", Track([*[SILENCE] * 30, SPEECH, SILENCE], "pcm_s24le"), (31,)),
    ],
)
def test_selection_finds_channels_with_speech(tmp_path, file_name, track, expected_channels):
    path = write_tracks(tmp_path / file_name, track)

    assert plan_audio(path).audio_selection.channels == expected_channels
    if expected_channels:
        expected_level = track.signals[expected_channels[0] - 1].std()
        assert read_selected_audio(path).std() == pytest.approx(expected_level, rel=0.1)


@pytest.mark.parametrize(
    ("file_name", "tracks", "expected_number"),
    [
        ("mono.mxf", [Track([signal]) for signal in (SILENCE, TONE, SPEECH + NOISE, TRANSLATION)], 3),
        ("music.mxf", [Track([signal]) for signal in (GATED_TONE, PIANO, BASS_MUSIC, SPEECH)], 4),
        ("music_bed.mxf", [Track([SPEECH + 0.1 * TONE]), Track([TRANSLATION])], 1),
        ("silent.mp4", [Track([SILENCE], "aac"), Track([SPEECH], "aac")], 2),
        ("british.ts", [Track([TRANSLATION], "mp2", language="NAR"), Track([SPEECH], "mp2", language="eng")], 2),
        ("french.ts", [Track([TRANSLATION], "mp2", language="qad"), Track([NOISE], "mp2", language="fra")], 2),
        ("description_only.ts", [Track([SPEECH], "mp2", language="qad")], 1),
        ("languages.ts", [Track([SPEECH + NOISE], "mp2"), Track([TRANSLATION], "mp2")], 1),
    ],
)
def test_selection_finds_track_with_speech(tmp_path, file_name, tracks, expected_number):
    (track,) = plan_audio(write_tracks(tmp_path / file_name, *tracks)).audio_selection.tracks

    assert track.number == expected_number


@pytest.mark.parametrize("is_split", [False, True])
def test_audio_channels_override_selection(tmp_path, is_split):
    signals = [SPEECH, SPEECH, TONE, -TONE]
    tracks = [Track([signal]) for signal in signals] if is_split else [Track(signals)]
    path = write_tracks(tmp_path / "clip.mxf", *tracks)

    assert read_selected_audio(path, audio_channels=(3, 4)).std() == pytest.approx(TONE.std(), rel=0.02)
    with pytest.raises(UnreadableVideoError, match="no audio channel 5; its tracks are 1: pcm_s16le"):
        plan_audio(path, audio_channels=(5,))


def test_late_signal_is_not_digital_silence(tmp_path):
    path = write_tracks(tmp_path / "clip.mkv", Track([np.concatenate([*[SILENCE] * 8, SPEECH[:9600], SILENCE])]))

    assert plan_audio(path).audio_selection.has_signal


def test_digital_silence_gives_null_speaking(tmp_path, talking_frames, caplog):
    path = write_tracks(tmp_path / "clip.ts", Track([SILENCE, SILENCE], "ac3"), frames=talking_frames)

    tables = index_in_process(path)

    assert (tables["videos"][0]["status"], tables["videos"][0]["sound"]) == ("ok", "ac3, 48000 Hz, stereo, silent")
    assert {face["speaking"] for face in tables["faces"]} == {None}
    assert f"{path}: the audio is digital silence" in caplog.text


def test_export_uses_indexed_selection_unless_overridden(tmp_path, talking_frames):
    tracks = Track([TONE, SILENCE]), Track([SILENCE, SILENCE, 0.5 * TONE, SPEECH])
    path = write_tracks(tmp_path / "clip.mov", *tracks, frames=talking_frames)

    (video,) = index_in_process(path)["videos"]

    assert (video["sound_track"], video["sound_channels"]) == (2, [4])
    for options, signal in [({}, SPEECH), ({"audio_channels": (3,)}, 0.5 * TONE)]:
        facetracks.export(
            f"{path}.index", tmp_path / "corpus", facetracks.ExportOptions("av-hubert", **options), processes=1
        )
        (audio_path,) = (tmp_path / "corpus").rglob("*.wav")
        with wave.open(str(audio_path)) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        assert samples.std() / 2**15 == pytest.approx(signal.std(), rel=0.15)
