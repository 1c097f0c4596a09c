"""A clip to put captions beside."""

import shutil

import pytest

from tests.support.decoding import write_numbered_clip


@pytest.fixture(scope="package")
def encoded_clip(tmp_path_factory):
    return write_numbered_clip(tmp_path_factory.mktemp("captions") / "clip.mp4", 60)


@pytest.fixture
def clip(encoded_clip, tmp_path):
    """A clip in its own directory. Its name contains glob characters."""
    return shutil.copy(encoded_clip, tmp_path / "a [1].mp4")
