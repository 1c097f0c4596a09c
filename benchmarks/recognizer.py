"""wav2vec2, which checks clip boundaries independently of Whisper."""

import hashlib
import itertools
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCTC, AutoTokenizer

MODEL_NAME = "facebook/wav2vec2-base-960h"
STEP_SECONDS = 0.02


class Recognizer:
    def __init__(self, cache_directory):
        self._cache_directory = Path(cache_directory)
        self._cache_directory.mkdir(parents=True, exist_ok=True)
        self._model = None
        self._token_ids = {
            token.lower(): index for token, index in AutoTokenizer.from_pretrained(MODEL_NAME).vocab.items()
        }
        self._tokens = {index: token for token, index in self._token_ids.items()}

    def compute_log_probabilities(self, samples):
        """Return (steps, tokens) for int16 `samples` at 16 kHz."""
        path = self._cache_directory / f"{hashlib.sha256(samples.tobytes()).hexdigest()}.npy"
        if not path.exists():
            self._model = self._model or AutoModelForCTC.from_pretrained(MODEL_NAME)
            waveform = torch.from_numpy((samples - samples.mean()) / (samples.std() + 1e-3))
            with torch.inference_mode():
                np.save(path, self._model(waveform[None].float()).logits[0].log_softmax(1).numpy())
        return np.load(path)

    def decode_words(self, log_probabilities):
        """Return the (text, start, end) of each word on the most probable path."""
        return self._to_words(log_probabilities.argmax(axis=1))

    def align_words(self, log_probabilities, words):
        """Return the (text, start, end) of each of `words`, by Viterbi alignment."""
        labels = [self._token_ids.get(character, self._token_ids["<unk>"]) for character in "|".join(words)]
        states = np.zeros(2 * len(labels) + 1, int)  # the blank, 0, surrounds each label
        states[1::2] = labels
        can_skip = np.append([False, False], states[2:] != states[:-2])
        scores = np.where(np.arange(len(states)) == 0, 0, -np.inf)
        steps_back = []
        for step_scores in log_probabilities:
            padded = np.append([-np.inf, -np.inf], scores)
            candidates = np.array([scores, padded[1:-1], np.where(can_skip, padded[:-2], -np.inf)])
            steps_back.append(candidates.argmax(axis=0))
            emissions = step_scores[states]
            emissions[[0, -1]] = max(step_scores[0], step_scores.max() - 1)  # other speech may surround `words`
            scores = candidates.max(axis=0) + emissions
        state = len(states) - 2 + scores[-2:].argmax()
        path = []
        for step_back in reversed(steps_back):
            path.append(states[state])
            state -= step_back[state]
        return self._to_words(path[::-1])

    def _to_words(self, token_ids):
        words = []
        is_in_word = False
        for token_id, group in itertools.groupby(enumerate(token_ids), lambda pair: pair[1]):
            steps = [step for step, _ in group]
            token = self._tokens[token_id]
            if token == "|":
                is_in_word = False
            elif token_id:
                text, start, _ = words.pop() if is_in_word else ("", steps[0] * STEP_SECONDS, None)
                words.append((text + token, start, (steps[-1] + 1) * STEP_SECONDS))
                is_in_word = True
        return words
