import pytest
from huggingface_hub import constants

import facetracks
from facetracks.transforms.transcription.model_cache import prepare_model
from tests.support.transcription import create_options


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": __file__}, "is a file"),
        ({"model": "./no/such/directory"}, "must be a directory or a Hugging Face name"),
        ({"language": "xx"}, "language must be"),
    ],
)
def test_options_reject_invalid_arguments(arguments, message):
    with pytest.raises(facetracks.UsageError, match=message):
        create_options(**arguments)


def test_prepare_model_without_network_names_the_model_and_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    with pytest.raises(OSError, match=r"^cannot download the model openai/whisper-base .* with --model$"):
        prepare_model(create_options("base"))


def test_prepare_model_returns_a_directory_in_the_engine_format(tmp_path):
    for name in ("model.bin", "config.json", "tokenizer.json", "vocabulary.txt"):
        (tmp_path / name).touch()

    assert prepare_model(create_options(tmp_path)) == tmp_path


@pytest.mark.parametrize(
    ("file_names", "message"),
    [
        ("pytorch_model.bin config.json", "is not a Whisper model"),
        ("model.bin config.json vocabulary.json", "lacks tokenizer.json"),  # the engine would download one
        ("model.safetensors config.json tokenizer.json generation_config.json", "cannot convert the model"),
    ],
)
def test_prepare_model_rejects_an_unusable_directory(file_names, message, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in file_names.split():
        (tmp_path / name).touch()

    with pytest.raises(facetracks.InputError, match=message):
        prepare_model(create_options(tmp_path))
