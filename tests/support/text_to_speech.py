"""Intelligible speech from eSpeak NG, for tests of the recognizer."""

import ctypes

import espeakng_loader
import numpy as np
from scipy.signal import resample_poly

from tests.support.synthetic_speech import AUDIO_SAMPLE_RATE

TEST_MODEL = "openai/whisper-tiny"

_SYNCHRONOUS_OUTPUT = 2
_RATE_PARAMETER = 1
_WORDS_PER_MINUTE = 140
_SampleCallback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p)


def synthesize_sentences(seconds, texts_by_start_time):
    """Return `seconds` of float32 samples at `AUDIO_SAMPLE_RATE`, in which each text begins at its time."""
    library = espeakng_loader.load_library()
    sample_rate = library.espeak_Initialize(_SYNCHRONOUS_OUTPUT, 0, espeakng_loader.get_data_path().encode(), 0)
    library.espeak_SetVoiceByName(b"en-us")
    library.espeak_SetParameter(_RATE_PARAMETER, _WORDS_PER_MINUTE, 0)
    samples = []
    callback = _SampleCallback(lambda data, count, _: samples.extend(data[:count] if data else ()) or 0)
    library.espeak_SetSynthCallback(callback)

    waveform = np.zeros(seconds * AUDIO_SAMPLE_RATE, np.float32)
    for start_time, text in texts_by_start_time.items():
        samples.clear()
        library.espeak_Synth(text.encode(), ctypes.c_size_t(len(text) + 1), 0, 0, 0, 0, None, None)
        speech = resample_poly(np.array(samples) / 2**16, AUDIO_SAMPLE_RATE, sample_rate)
        offset = round(start_time * AUDIO_SAMPLE_RATE)
        waveform[offset : offset + len(speech)] = speech
    return waveform
