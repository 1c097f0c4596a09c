import pytest

from facetracks.transforms.captions.cues import Cue
from facetracks.transforms.transcription.sentences import build_sentences, is_loop


def create_words(texts, start_time=0.0, word_seconds=0.3, confidence=0.9):
    times = [start_time + index * word_seconds for index in range(len(texts))]
    return [Cue(time, time + word_seconds, text, confidence=confidence) for time, text in zip(times, texts)]


def test_build_sentences_splits_at_sentence_ends_and_long_pauses():
    words = create_words([" Dr.", " Lee", " paid", " 3.", "5", " dollars.", " Why"]) + create_words([" not?"], 5)

    sentences = build_sentences(words)

    assert [sentence.text for sentence in sentences] == ["Dr. Lee paid 3.5 dollars.", "Why", "not?"]
    assert (sentences[1].start, sentences[1].confidence) == pytest.approx((1.8, 0.9))


@pytest.mark.parametrize(
    "words",
    [
        create_words([" \u266a", " \u266a"]),
        create_words([" [music]"]),
        create_words([" Thanks", " for", " watching."], word_seconds=0.02),
        create_words([" you"], confidence=0.05),
        [Cue(0, 1, " Mmm.", confidence=0.3, no_speech_probability=0.6)],
        create_words([" ha"] * 40),
    ],
)
def test_build_sentences_drops_text_that_nobody_spoke(words):
    assert build_sentences(words) == []


def test_is_loop_does_not_depend_on_the_script():
    thai = "วันนี้อากาศดีมาก เราจึงไปเดินเล่นที่สวนสาธารณะใกล้บ้าน แล้วแวะซื้อผลไม้ที่ตลาดก่อนกลับไปทำอาหารเย็น"

    assert not is_loop(thai)
    assert is_loop(thai * 5)
