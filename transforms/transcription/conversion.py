"""Conversion of a Whisper model from OpenAI's safetensors files to CTranslate2's format.

CTranslate2's own converter needs PyTorch and Transformers, which are many times larger than the engine.
"""

import itertools
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import WhisperSpec
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

type _Weights = dict[str, NDArray[Any]]

_SECONDS_PER_TIMESTAMP_TOKEN = 0.02


def convert_model(source_directory: Path, output_directory: Path) -> None:
    """Write the model in `source_directory` to `output_directory`, with 8-bit weights."""
    config = json.loads((source_directory / "config.json").read_bytes())
    if config.get("model_type") != "whisper":
        raise ValueError(f"model_type in config.json must be whisper, got {config.get('model_type')}")
    spec = WhisperSpec(
        config["encoder_layers"],
        config["encoder_attention_heads"],
        config["decoder_layers"],
        config["decoder_attention_heads"],
    )
    _set_weights(spec, _read_weights(source_directory))
    _set_generation_config(spec, config, json.loads((source_directory / "generation_config.json").read_bytes()))
    spec.register_vocabulary(_read_vocabulary(source_directory / "tokenizer.json", config["vocab_size"]))
    spec.validate()
    spec.optimize("int8")
    spec.save(str(output_directory))
    shutil.copyfile(source_directory / "tokenizer.json", output_directory / "tokenizer.json")
    (output_directory / "preprocessor_config.json").write_text(json.dumps({"feature_size": config["num_mel_bins"]}))


def _read_weights(directory: Path) -> _Weights:
    single_file = directory / "model.safetensors"
    paths = [single_file] if single_file.exists() else sorted(directory.glob("model-*.safetensors"))
    return {name.removeprefix("model."): array for path in paths for name, array in load_file(path).items()}


def _read_vocabulary(tokenizer_path: Path, size: int) -> list[str]:
    """Return the tokens in order of their ids. Older tokenizer files lack the timestamp tokens."""
    token_ids = Tokenizer.from_file(str(tokenizer_path)).get_vocab()
    tokens = sorted(token_ids, key=token_ids.__getitem__)
    return tokens + [f"<|{index * _SECONDS_PER_TIMESTAMP_TOKEN:.2f}|>" for index in range(size - len(tokens))]


def _set_generation_config(spec: Any, config: dict[str, Any], generation_config: dict[str, Any]) -> None:
    layer_count = config["decoder_layers"]
    upper_heads = itertools.product(range(layer_count // 2, layer_count), range(config["decoder_attention_heads"]))
    spec.config.alignment_heads = generation_config.get("alignment_heads") or list(upper_heads)
    spec.config.suppress_ids = generation_config.get("suppress_tokens") or []
    spec.config.suppress_ids_begin = generation_config.get("begin_suppress_tokens") or []
    spec.config.lang_ids = sorted(generation_config.get("lang_to_id", {}).values())


def _set_weights(spec: Any, weights: _Weights) -> None:
    _set_linear(spec.encoder.conv1, weights, "encoder.conv1")
    _set_linear(spec.encoder.conv2, weights, "encoder.conv2")
    spec.decoder.embeddings.weight = weights["decoder.embed_tokens.weight"]
    spec.decoder.projection.weight = weights.get("proj_out.weight", spec.decoder.embeddings.weight)
    for name, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        stack.position_encodings.encodings = weights[f"{name}.embed_positions.weight"]
        _set_layer_norm(stack.layer_norm, weights, f"{name}.layer_norm")
        for index, layer in enumerate(stack.layer):
            prefix = f"{name}.layers.{index}"
            _set_attention(layer.self_attention, weights, f"{prefix}.self_attn", ("qkv",))
            if name == "decoder":
                _set_attention(layer.attention, weights, f"{prefix}.encoder_attn", ("q", "kv"))
            _set_linear(layer.ffn.linear_0, weights, f"{prefix}.fc1")
            _set_linear(layer.ffn.linear_1, weights, f"{prefix}.fc2")
            _set_layer_norm(layer.ffn.layer_norm, weights, f"{prefix}.final_layer_norm")


def _set_attention(spec: Any, weights: _Weights, name: str, fused_projections: tuple[str, ...]) -> None:
    """Each of `fused_projections` lists the projections (query, key, value) that one linear layer computes."""
    for linear, letters in zip(spec.linear, fused_projections):
        _set_linear(linear, weights, *(f"{name}.{letter}_proj" for letter in letters))
    _set_linear(spec.linear[-1], weights, f"{name}.out_proj")
    _set_layer_norm(spec.layer_norm, weights, f"{name}_layer_norm")


def _set_linear(spec: Any, weights: _Weights, *names: str) -> None:
    """Concatenate the layers `names` into `spec`. Whisper's key projections have no bias."""
    matrices = [weights[f"{name}.weight"] for name in names]
    biases = [weights.get(f"{name}.bias", np.zeros(len(matrix), matrix.dtype)) for name, matrix in zip(names, matrices)]
    spec.weight = np.concatenate(matrices)
    spec.bias = np.concatenate(biases)


def _set_layer_norm(spec: Any, weights: _Weights, name: str) -> None:
    spec.gamma = weights[f"{name}.weight"]
    spec.beta = weights[f"{name}.bias"]
