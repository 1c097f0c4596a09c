import errno
import io

import numpy as np
import pytest

from facetracks.transforms import storage
from facetracks.transforms.video.container import demux_packets, open_container
from tests.support.videos import write_video


class FailingFile(io.BytesIO):
    """Returns the first read, which identifies the format, and fails on every later one."""

    has_been_read = False

    def read(self, size=-1):
        if self.has_been_read:
            raise OSError(errno.EIO, "the connection was reset")
        self.has_been_read = True
        return super().read(size)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.mkv"])
def test_read_error_is_raised_and_not_printed(tmp_path, monkeypatch, capfd, name):
    frames = np.random.default_rng(0).integers(256, size=(10, 144, 176, 3), dtype=np.uint8)
    file = FailingFile(write_video(tmp_path / name, frames).read_bytes())
    monkeypatch.setattr(storage, "open_file", lambda _: file)

    with pytest.raises(OSError, match="the connection was reset"), open_container(name) as container:
        list(demux_packets(container))

    assert capfd.readouterr().err == ""
