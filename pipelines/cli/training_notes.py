"""The lines of the `export` summary that say what a training tool needs besides the corpus."""

from typing import TYPE_CHECKING

from facetracks.transforms.export.options import ExportOptions

if TYPE_CHECKING:
    from facetracks.pipelines.export import Exported


def print_training_notes(result: Exported, options: ExportOptions) -> None:
    if result.unknown_token_rate is not None:
        print(f"Unknown tokens: {result.unknown_token_rate:.1%} of the tokens in the labels are <unk>")
        if not options.sentencepiece:
            print(_format_tokenizer_instruction(result.output, options.format))
    if result.seconds and result.empty_splits:
        print(_format_empty_splits_note(result, options.format))


def _format_tokenizer_instruction(corpus_path: str, format: str) -> str:
    from facetracks.transforms.export.tokenizer import TOKENIZER_SPECS

    if format == "auto-avsr":
        return f"To train, copy {corpus_path}/spm into auto_avsr's directory. To fine-tune, use --sentencepiece."
    return f"To train, pass task.tokenizer_bpe_model={corpus_path}/{TOKENIZER_SPECS[format].model_path} to AV-HuBERT."


def _format_empty_splits_note(result: Exported, format: str) -> str:
    split_names = ", ".join(result.empty_splits)
    if format == "syncnet":
        return f"Note: no clip in {split_names}, because too few videos have clips"
    if not any(result.clips["text"].to_pylist()):
        return "Note: no clip has text, so all are listed in untranscribed/. Run `facetracks transcribe` first."
    return f"Note: no clip with text in {split_names}, because too few videos have any"
