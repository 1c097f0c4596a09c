from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import resample_poly

from facetracks.models.speaker.audio_features import SAMPLE_RATE
from facetracks.transforms.transcription.model_cache import prepare_model
from facetracks.transforms.transcription.recognizer import Recognizer
from facetracks.transforms.transcription.voice_activity import SampleRange
from tests.support.synthetic_speech import AUDIO_SAMPLE_RATE
from tests.support.text_to_speech import synthesize_sentences
from tests.support.transcription import create_options

SENTENCES = {1: "Good morning, and welcome to the show.", 6: "Thank you very much for your time."}


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer(prepare_model(create_options()), thread_count=1)


@pytest.fixture(scope="module")
def waveform():
    return resample_poly(synthesize_sentences(10, SENTENCES), SAMPLE_RATE, AUDIO_SAMPLE_RATE).astype(np.float32)


def keep_first_sentence(segment):
    return [replace(segment, words=[word for word in segment.words if word.end < 5])]


@pytest.mark.parametrize(
    "corrupt_segment",
    [keep_first_sentence, lambda _: [], lambda segment: [replace(segment, text=" ha" * 100)]],
    ids=["partial_omission", "empty_window", "loop"],
)
def test_transcribe_speech_recovers_from_failed_decoding(recognizer, waveform, monkeypatch, corrupt_segment):
    def transcribe_with_fault(*arguments, **keywords):
        monkeypatch.undo()  # only the first call fails
        segments, info = recognizer._model.transcribe(*arguments, **keywords)
        return iter(corrupt_segment(next(segments))), info

    monkeypatch.setattr(recognizer._model, "transcribe", transcribe_with_fault)

    (transcript,) = recognizer.transcribe_speech(waveform, [SampleRange(0, len(waveform))], "en", None)

    text = " ".join(sentence.text for sentence in transcript.cues).lower()
    assert (text.count("morning"), text.count("thank you")) == (1, 1)
    loud_times = np.flatnonzero(abs(waveform) > 0.01) / SAMPLE_RATE
    word_times = np.array([(word.start, word.end) for sentence in transcript.cues for word in sentence.words])
    for is_first in (True, False):
        expected_times = loud_times[(loud_times < 5) == is_first][[0, -1]]
        times = word_times[(word_times[:, 0] < 5) == is_first].ravel()[[0, -1]]
        assert times[0] == pytest.approx(expected_times[0], abs=0.35)  # the tiny model can be 0.3 s late
        assert expected_times[1] - 0.05 <= times[1] < expected_times[1] + 1  # the tiny model is late before silence
