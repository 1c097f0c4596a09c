"""The SentencePiece model of a corpus, and the conversion of labels to token ids. Clips are rows of `clips`."""

import io
import os
from typing import NamedTuple

from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.export.clips import Row

_UNKNOWN_PIECE = "<unk>"
_MIN_MULTI_CHARACTER_PIECES = 500  # for scripts whose characters alone would fill the vocabulary
_DOTTED_I_LANGUAGES = ("tr", "az")


class TokenizerSpec(NamedTuple):
    """The SentencePiece model that a training tool's own recipe creates."""

    vocabulary_size: int
    is_upper_case: bool
    model_path: str  # relative to the corpus


TOKENIZER_SPECS = {  # by corpus format
    # auto_avsr opens this fixed path in its repository, whatever the vocabulary size.
    "auto-avsr": TokenizerSpec(5000, is_upper_case=True, model_path="spm/unigram/unigram5000.model"),
    "av-hubert": TokenizerSpec(1000, is_upper_case=False, model_path="spm/unigram.model"),
}


class Tokenizer:
    """A SentencePiece model, and auto_avsr's id for each piece. Invalid `model_bytes` raise `RuntimeError`."""

    def __init__(self, model_bytes: bytes, unit_ids: dict[str, int] | None = None) -> None:
        import sentencepiece

        # SentencePiece accepts empty bytes as "no model", so they are replaced with bytes that it rejects.
        model = sentencepiece.SentencePieceProcessor(model_proto=model_bytes or b"?")
        self._model = model
        self.model_bytes = model_bytes
        known_ids = [piece_id for piece_id in range(len(model)) if not model.is_unknown(piece_id)]
        self.pieces: list[str] = [model.id_to_piece(index) for index in known_ids if not model.is_control(index)]
        self.is_upper_case = sum(map(str.isupper, self.pieces)) > sum(map(str.islower, self.pieces))
        # Id 0 is the CTC blank, so <unk> takes id 1. Omitting <s> gives the other pieces the model's own ids.
        units = [_UNKNOWN_PIECE, *(model.id_to_piece(index) for index in known_ids if index != model.bos_id())]
        self.unit_ids = unit_ids or {piece: unit_id for unit_id, piece in enumerate(units, 1)}

    def encode(self, clip: Row) -> list[int]:
        """Return the token ids of the text of `clip`, which is first converted to the case of the model's pieces."""
        pieces = self._model.encode(to_upper_case(clip) if self.is_upper_case else clip["text"], out_type=str)
        return [self.unit_ids.get(piece, self.unit_ids[_UNKNOWN_PIECE]) for piece in pieces]

    def compute_unknown_rate(self, clips: list[Row]) -> float | None:
        """Return the fraction of the tokens of `clips` that are <unk>, or None if they have no tokens."""
        token_count = 0
        unknown_count = 0
        for token_ids in (self.encode(clip) for clip in clips if clip["text"]):
            token_count += len(token_ids)
            unknown_count += token_ids.count(self.unit_ids[_UNKNOWN_PIECE])
        return unknown_count / token_count if token_count else None


def to_upper_case(clip: Row) -> str:
    """Return the text of `clip` in upper case, by the rules of its language."""
    text: str = clip["text"]
    if (clip["language"] or "").partition("-")[0] in _DOTTED_I_LANGUAGES:
        text = text.replace("i", "\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}")
    return text.upper()


def get_units_path(model_path: str) -> str:
    return f"{os.path.splitext(model_path)[0]}_units.txt"


def load_tokenizer(model_path: str, format: str) -> Tokenizer:
    """Load a user's model for `format`. For auto-avsr, NAME_units.txt beside NAME.model defines the ids."""
    display_path = storage.redact_path(model_path)
    try:
        units_path = get_units_path(model_path)
        unit_ids = _read_unit_ids(units_path) if format == "auto-avsr" and storage.exists(units_path) else None
        tokenizer = Tokenizer(storage.read_bytes(model_path), unit_ids)
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or "not a SentencePiece model"
        raise UsageError(f"{display_path}: {cause}") from error
    if format == "av-hubert" and tokenizer.is_upper_case:
        raise UsageError(f"{display_path}: the pieces are upper case, but AV-HuBERT converts every label to lower case")
    return tokenizer


def train_tokenizer(clips: list[Row], format: str) -> Tokenizer | None:
    """Train a model on the training split of `clips`. Return None if there is no text, or `format` uses none."""
    transcribed_clips = [clip for clip in clips if clip["text"]]
    if format not in TOKENIZER_SPECS or not transcribed_clips:
        return None
    import sentencepiece

    spec = TOKENIZER_SPECS[format]
    labels = [to_upper_case(clip) if spec.is_upper_case else clip["text"] for clip in transcribed_clips]
    training_labels = [label for label, clip in zip(labels, transcribed_clips) if clip["split"] == "train"]
    # The other splits contribute only their characters, so that none of their labels has an unknown token.
    characters = sorted(set("".join(labels)) - {" "})
    model_file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(training_labels + characters),
        model_writer=model_file,
        vocab_size=max(spec.vocabulary_size, len(characters) + _MIN_MULTI_CHARACTER_PIECES),
        hard_vocab_limit=False,  # A small corpus has fewer pieces.
        character_coverage=1.0,
        minloglevel=2,
    )
    return Tokenizer(model_file.getvalue())


def _read_unit_ids(path: str) -> dict[str, int]:
    """Read a file with a piece and its id on each line."""
    try:
        lines = storage.read_bytes(path).decode("utf-8-sig").splitlines()
        pairs = (line.split() for line in lines if line.strip())
        unit_ids = {piece: int(unit_id) for piece, unit_id in pairs}
    except ValueError as error:
        raise UsageError(f"{storage.redact_path(path)}: each line must be a piece and its integer id") from error
    if _UNKNOWN_PIECE not in unit_ids:
        raise UsageError(f"{storage.redact_path(path)}: the piece {_UNKNOWN_PIECE} is missing")
    return unit_ids
