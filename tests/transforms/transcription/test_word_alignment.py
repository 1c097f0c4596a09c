import numpy as np
import pytest

from facetracks.transforms.captions.cues import Cue
from facetracks.transforms.transcription.word_alignment import align_words

CHARACTER_SECONDS = 0.05


def align_texts(texts):
    """Align words whose original times are early, where each token is a whole word or a character of equal duration."""
    token_counts = []

    def align_tokens(tokens):
        token_counts.append(len(tokens))
        return [sum(map(len, tokens[:index])) * CHARACTER_SECONDS for index in range(len(tokens) + 1)]

    ends = np.cumsum([len(text) * CHARACTER_SECONDS for text in texts]) - 0.2
    words = align_words([Cue(0, end, text) for text, end in zip(texts, ends)], lambda text: [text], align_tokens)
    return [(word.start, word.end) for word in words], token_counts


def test_align_words_excludes_punctuation_and_keeps_words_apart():
    times, _ = align_texts([" Well...", " it's", "-on", "你好\u3002"])

    assert times == [pytest.approx(pair) for pair in [(0, 0.25), (0.4, 0.65), (0.65, 0.775), (0.775, 0.9)]]


def test_align_words_spells_long_text_in_several_passes():
    times, token_counts = align_texts([" hello"] * 120)

    assert len(token_counts) == 2
    assert max(token_counts) <= 440
    assert [end for _, end in times] == pytest.approx([0.3 * (index + 1) for index in range(120)])


@pytest.mark.parametrize("word_count", [0, 400, 445])
def test_align_words_keeps_original_times_if_the_decoder_has_no_room(word_count):
    times, token_counts = align_texts([" hello"] * word_count)

    assert (len(times), token_counts) == (word_count, [])
