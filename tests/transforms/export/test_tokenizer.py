import pytest
import sentencepiece

from facetracks import UsageError
from facetracks.transforms.export.tokenizer import load_tokenizer, to_upper_case, train_tokenizer


def build_clip(text, language=None):
    return {"text": text, "language": language, "split": "train"}


@pytest.fixture
def upper_case_model_path(tmp_path):
    path = tmp_path / "upper.model"
    path.write_bytes(train_tokenizer([build_clip("good evening")], "auto-avsr").model_bytes)
    return str(path)


def test_train_tokenizer_is_deterministic_and_covers_large_alphabet():
    clips = [build_clip("".join(map(chr, range(first, first + 20)))) for first in range(0x4E00, 0x5400, 20)]

    tokenizer = train_tokenizer(clips, "av-hubert")

    assert tokenizer.compute_unknown_rate(clips) == 0
    assert tokenizer.model_bytes == train_tokenizer(clips, "av-hubert").model_bytes


def test_tokenizer_without_units_file_keeps_model_ids_and_avoids_ctc_blank(upper_case_model_path):
    tokenizer = load_tokenizer(upper_case_model_path, "auto-avsr")
    model_ids = sentencepiece.SentencePieceProcessor(model_file=upper_case_model_path).encode("GOOD X")

    assert tokenizer.encode(build_clip("good x")) == [*model_ids[:-1], 1]
    assert tokenizer.compute_unknown_rate([build_clip("good x"), build_clip(None)]) == 1 / len(model_ids)


def test_load_tokenizer_rejects_upper_case_model_for_av_hubert(upper_case_model_path):
    with pytest.raises(UsageError, match=r"upper\.model: the pieces are upper case"):
        load_tokenizer(upper_case_model_path, "av-hubert")


def test_to_upper_case_keeps_turkish_letters_distinct():
    assert to_upper_case(build_clip("iki k\u0131z", "tr")) == "İKİ KIZ"
    assert to_upper_case(build_clip("it is", "en")) == "IT IS"
