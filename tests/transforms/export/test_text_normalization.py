import pytest

from facetracks.transforms.export.text_normalization import normalize_text


@pytest.mark.parametrize(
    ("caption", "expected_label"),
    [
        (">> JOHN SMITH: It\u2019s well-known.", "it's well known"),
        ("[music] 'Ça va?' (laughs) - Oui… *sighs*", "ça va oui"),
        ("THE ANSWER IS: NO", "the answer is no"),
        ("ANNE: Why not?", "why not"),
        ("♪ ♪", ""),
        ("नमस्ते, 世界。", "नमस्ते 世界"),
    ],
)
def test_normalize_text_keeps_only_spoken_words(caption, expected_label):
    assert normalize_text(caption) == expected_label


@pytest.mark.parametrize(
    ("language", "caption", "expected_label"),
    [
        ("en", "3.5% of 50,000", "three point five percent of fifty thousand"),
        ("en", "$1, £2.50 or $3 million", "one dollar two pounds fifty or three million dollars"),
        ("en", "At 10:05 on the 21st, in 1984", "at ten oh five on the twenty first in nineteen eighty four"),
        ("en", "the '80s & 007", "the eighties and zero zero seven"),
        ("en", "It's -5°C. MP3, 2-1", "it's minus five degrees celsius mp three two one"),
        ("en", "-5 of them?", "five of them"),
        ("de", "1.200 € und 3,5 %", "eintausendzweihundert euro und drei komma fünf prozent"),
        ("fr", "le 1er, 50 000 $", "le premier cinquante mille dollars"),
        ("ru", "5%", "пять процентов"),
        ("tr", "%5", "yüzde beş"),
        ("zh", "2019年增长5%。", "二零一九年增长百分之五"),
        ("en", "on 1.2.2020", "on 1 2 2020"),
        ("en", "½ of $5m", "1 2 of $5m"),
        ("yo", "5%", "5%"),
        (None, "5%", "5%"),
    ],
)
def test_normalize_text_spells_numbers_that_have_a_rule(language, caption, expected_label):
    assert normalize_text(caption, language) == expected_label
