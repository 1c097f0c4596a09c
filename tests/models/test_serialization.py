import io

import numpy as np
import pytest

from facetracks.models import serialization
from facetracks.models.registry import METHODS, get_weights_path
from facetracks.models.serialization import deserialize_model, serialize_model


def replace_arrays(method, replacements):
    """Return the bundled model file of `method`, with some of its arrays replaced."""
    buffer = io.BytesIO()
    with np.load(get_weights_path(method)) as archive:
        np.savez(buffer, **(dict(archive) | replacements))
    return buffer.getvalue()


@pytest.mark.parametrize("method", METHODS)
def test_serialize_model_reproduces_bundled_arrays(method):
    path = get_weights_path(method)

    data = serialize_model(deserialize_model(path.read_bytes()))

    with np.load(io.BytesIO(data)) as actual, np.load(path) as expected:
        for key in expected:
            np.testing.assert_array_equal(actual[key], expected[key], err_msg=key, strict=True)


@pytest.mark.parametrize(("data", "message"), [(b"", "the file is empty"), (b"\x80\x04pickle", "not a NumPy archive")])
def test_deserialize_model_rejects_other_file_types(data, message):
    with pytest.raises(ValueError, match=message):
        deserialize_model(data)


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ({"version": 3}, "format version 3 requires a newer version"),
        ({"paper.method": "unknown"}, "method 'unknown' requires a newer version"),
        ({"paper.calibration": np.full(2, np.nan)}, "paper.calibration must be finite"),
    ],
)
def test_deserialize_model_rejects_invalid_values(replacements, message):
    with pytest.raises(ValueError, match=message):
        deserialize_model(replace_arrays("lda", replacements))


def test_deserialize_model_limits_uncompressed_size(monkeypatch):
    monkeypatch.setattr(serialization, "_MAX_UNCOMPRESSED_BYTES", 1000)

    with pytest.raises(ValueError, match="over the limit of 1,000"):
        deserialize_model(get_weights_path("lda").read_bytes())
