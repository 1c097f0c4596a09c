"""The mix of audio channels to mono."""

import av
import numpy as np
import pytest

from facetracks.models.speaker.audio_features import SAMPLE_RATE
from facetracks.transforms.audio.mixing import mix_frames
from tests.support.audio_tracks import NOISE, SPEECH, TRANSLATION, Track, read_selected_audio, write_tracks


@pytest.mark.parametrize(("file_name", "codec"), [("a.ts", "mp2"), ("a.mp4", "aac"), ("a.mxf", "pcm_s24le")])
@pytest.mark.parametrize("inverted_from", [0, len(SPEECH) // 2])
def test_mix_keeps_level_of_phase_inverted_stereo(tmp_path, file_name, codec, inverted_from):
    right = np.concatenate([SPEECH[:inverted_from], -SPEECH[inverted_from:]])
    path = write_tracks(tmp_path / file_name, Track([SPEECH, right], codec))

    assert read_selected_audio(path).std() == pytest.approx(SPEECH.std(), rel=0.15)


def test_mix_keeps_phase_inverted_front_pair_of_surround(tmp_path):
    path = write_tracks(tmp_path / "a.ts", Track([SPEECH, -SPEECH, *[0 * SPEECH] * 4], "ac3", "5.1(side)"))

    assert read_selected_audio(path).std() > 0.3 * SPEECH.std()


@pytest.mark.parametrize("layout", ["mono", "stereo", "5.1", "6 channels", "7.1"])
def test_mix_of_ordinary_layout_equals_ffmpeg_downmix(layout):
    signals = [SPEECH, TRANSLATION, *[NOISE] * 6][: av.AudioLayout(layout).nb_channels]
    frame = av.AudioFrame.from_ndarray(np.column_stack(signals).reshape(1, -1), "flt", layout)
    frame.sample_rate = 48_000
    resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
    expected = np.hstack([output.to_ndarray() for output in resampler.resample(frame) + resampler.resample(None)])

    assert np.array_equal(mix_frames([frame], None), expected[0])
