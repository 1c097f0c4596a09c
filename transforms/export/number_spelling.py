"""Spelling of numbers and symbols as words, by the rules of Unicode's CLDR."""

import re
from contextlib import suppress
from decimal import Decimal
from functools import cache, partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unicode_rbnf import RbnfEngine

# Each currency, and another with the same noun. The words that their names share are the spoken name: "dollars".
_CURRENCIES = {"$": ("USD", "CAD"), "£": ("GBP", "EGP"), "€": ("EUR", "EUR"), "₹": ("INR", "PKR"), "₽": ("RUB", "BYN")}
_UNITS = {"%": "concentr-percent", "‰": "concentr-permille", "°": "angle-degree"}
_SCALE_PATTERN = r"(?:thousand|[mb]illi[oa]\w*|trillion\w*|mill[oó]n\w*|mil[hji][oõãa]\w*)\b"
_ORDINAL_SUFFIXES = {"en": "st|nd|rd|th", "fr": "er|ème|e", "nl": "ste|de|e", "es": "o", "it": "o", "pt": "o"}
_YEAR_LANGUAGES = ("da", "de", "en", "nl", "no", "sv")  # these say 1984 as "nineteen eighty-four"
_YEARS = range(1100, 2100)
_MAX_CARDINAL_DIGITS = 12  # a longer number is read digit by digit
# CLDR has no spoken form of these. Its "+" and "=" are names, such as "plus sign".
_SYMBOL_WORDS = {
    "de": {"&": "und", "+": "plus", "=": "gleich", "@": "at"},
    "en": {"&": "and", "+": "plus", "=": "equals", "@": "at", "¥": "yen", "¢": "cents", "\u00d7": "times"},
    "es": {"&": "y", "+": "más", "=": "igual", "@": "arroba"},
    "fr": {"&": "et", "+": "plus", "=": "égale", "@": "arobase"},
    "it": {"&": "e", "+": "più", "=": "uguale", "@": "chiocciola"},
    "nl": {"&": "en", "+": "plus"},
    "pt": {"&": "e", "+": "mais", "=": "igual", "@": "arroba"},
}
_UNIT_TEMPLATES = {
    ("zh", "%"): "百分之{}",
    ("ja", "%"): "{}パーセント",
    ("ko", "%"): "{} 퍼센트",
    ("tr", "%"): "yüzde {}",
}
_CJK_READINGS = str.maketrans({"\u3007": "零", "・": "点"})  # CLDR has the written forms of "zero" and "point"

_NUMBER_PATTERN = r"\d{1,3}(?: \d{3}(?!\d))+(?:[.,]\d+)?|\d+(?:[.,]\d+)*"
_CURRENCY_PATTERN = f"[{''.join(_CURRENCIES)}]"
_SUFFIX_PATTERN = f"[{''.join(_CURRENCIES | _UNITS)}]"
_EXPRESSION = re.compile(
    rf"""
    (?P<ambiguous>\d+(?:[/\u2044]\d+)+|{_CURRENCY_PATTERN}[\d.,]+[a-z]+)  # a fraction or a date; "$5m"
    | (?P<hours>[012]?\d):(?P<minutes>[0-5]\d)(?![\d:])
    | (?P<sign>(?<!\S)[-\u2212](?<!^-))?
      (?:(?P<prefix>{_CURRENCY_PATTERN})[ ]?)?
      (?P<number>{_NUMBER_PATTERN.replace(" ", "[ ]")})
      (?:[ ](?P<scale>{_SCALE_PATTERN}))?
      (?(prefix)|(?:[ ]?(?P<suffix>{_SUFFIX_PATTERN}(?:(?<=°)[cf]\b)?)|(?P<letters>'?[a-zè]+|年))?)
    """,
    re.VERBOSE,
)
_WORDS_OF_ONE_EXPRESSION = re.compile(rf"\d\n(?:\d{{3}}(?!\d)|{_SUFFIX_PATTERN}(?!\d)|{_SCALE_PATTERN})")
_UNSPELLED = re.compile(rf"[\d&+=@¥¢₩\u00d7÷]|{_SUFFIX_PATTERN}")


def spell_numbers(text: str, language: str | None) -> str:
    """Return lower-case `text` with its numbers and symbols as words. Those without a rule in `language` stay."""
    if not language or not has_unspelled_symbol(text) or not (engine := _load_engine(language)):
        return text
    if language == "tr":
        text = re.sub(rf"%({_NUMBER_PATTERN})", r"\1%", text)  # it writes the sign first
    text = _EXPRESSION.sub(partial(_spell_expression, engine, language), text)
    return text.translate({ord(symbol): f" {word} " for symbol, word in _SYMBOL_WORDS.get(language, {}).items()})


def has_unspelled_symbol(text: str) -> bool:
    """Return whether `text` has a digit, or a symbol that is pronounced."""
    return bool(_UNSPELLED.search(text))


def continues_number(previous_word: str, word: str) -> bool:
    """Return whether the two words must be spelled together, as in "50 000", "5 %" and "$5 million"."""
    return bool(_WORDS_OF_ONE_EXPRESSION.match(f"{previous_word[-1:]}\n{word.lower()}"))


@cache
def _load_engine(language: str) -> RbnfEngine | None:
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language(language) if language in RbnfEngine.get_supported_languages() else None


def _spell_expression(engine: RbnfEngine, language: str, match: re.Match[str]) -> str:
    """Return the words for a match of `_EXPRESSION`, or its text if a rule is missing."""
    from babel import UnknownLocaleError
    from unicode_rbnf.engine import RbnfError

    if match["ambiguous"]:
        return match[0]
    with suppress(ValueError, ArithmeticError, RbnfError, UnknownLocaleError):
        words = _spell_time(engine, language, match) if match["hours"] else _spell_quantity(engine, language, match)
        return words.translate(_CJK_READINGS) if language in ("ja", "zh") else f" {words.lower()} "
    return match[0]


def _spell_time(engine: RbnfEngine, language: str, match: re.Match[str]) -> str:
    hours, minutes = (engine.format_number(int(match[name])).text for name in ("hours", "minutes"))
    if not int(match["minutes"]):
        return hours
    return f"{hours} oh {minutes}" if language == "en" and match["minutes"] < "10" else f"{hours} {minutes}"


def _spell_quantity(engine: RbnfEngine, language: str, match: re.Match[str]) -> str:
    from unicode_rbnf import FormatPurpose

    digits, letters, symbol = match["number"], match["letters"] or "", match["prefix"] or match["suffix"]
    if digits.isdecimal() and letters and re.fullmatch(_ORDINAL_SUFFIXES.get(language, ""), letters):
        result = engine.format_number(int(digits), FormatPurpose.ORDINAL)
        return result.text_by_ruleset.get("spellout-ordinal-masculine", result.text)

    value = _parse_number(digits, language) * (-1 if match["sign"] else 1)
    is_bare_integer = digits.isdecimal() and not (symbol or match["sign"] or match["scale"])
    is_code = digits.startswith("0") or len(digits) > _MAX_CARDINAL_DIGITS
    if is_bare_integer and language == "zh" and letters == "年" and value in _YEARS:
        words = "".join(engine.format_number(int(digit)).text for digit in digits)
    elif is_bare_integer and is_code:
        words = " ".join(engine.format_number(int(digit)).text for digit in digits)
    elif is_bare_integer and language in _YEAR_LANGUAGES and value in _YEARS:
        words = engine.format_number(value, FormatPurpose.YEAR).text
    elif symbol in _CURRENCIES and not match["scale"] and re.search(r"[.,]\d\d$", digits):
        amount = _add_unit(engine.format_number(int(value)).text, symbol, Decimal(int(value)), language)
        cents = int(digits[-2:])
        return f"{amount} {engine.format_number(cents).text}" if cents else amount
    else:
        words = engine.format_number(value).text

    if match["scale"]:
        words, value = f"{words} {match['scale']}", value * 10**6
    if symbol:
        return _add_unit(words, symbol, value, language)
    if language == "en" and letters in ("s", "'s"):  # a decade
        return re.sub("y$", "ie", words) + "s"
    return words + letters if letters == "年" else f"{words} {letters}".strip()


def _parse_number(digits: str, language: str) -> Decimal:
    """Return the value of `digits`. A single separator is a decimal point, unless it groups three digits."""
    from babel.numbers import get_decimal_symbol

    *groups, last_group = re.split("[., ]", digits)
    separators = re.findall("[., ]", digits)
    if not separators:
        return Decimal(digits)
    is_grouping = len(last_group) == 3 and separators[-1] != get_decimal_symbol(language) and int(groups[0]) > 0
    if any(len(group) not in (2, 3) for group in groups[1:]) or (not is_grouping and separators[-1] in separators[:-1]):
        raise ValueError(f"{digits} is a date or a version, not a number")
    return Decimal("".join(groups) + ("" if is_grouping else ".") + last_group)


def _add_unit(words: str, symbol: str, value: Decimal, language: str) -> str:
    """Return `words`, which spell `value`, with the name of `symbol` in the plural form for `value`."""
    from babel.numbers import format_decimal, get_currency_name
    from babel.units import format_unit

    if template := _UNIT_TEMPLATES.get((language, symbol)):
        return template.format(words)
    if symbol in _CURRENCIES:
        name, other_name = (get_currency_name(code, value, language) for code in _CURRENCIES[symbol])
        shared_words = [word for word in re.split("[ -]", name) if word in re.split("[ -]", other_name)]
        return words + ("" if language in ("ja", "zh") else " ") + (shared_words[0] if shared_words else name)
    unit = {"°c": "temperature-celsius", "°f": "temperature-fahrenheit"}.get(symbol) or _UNITS[symbol]
    return format_unit(value, unit, "long", locale=language).replace(format_decimal(value, locale=language), words)
