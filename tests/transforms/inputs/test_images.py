"""Reading AVIF and HEIC images."""

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

from facetracks.transforms.inputs import images
from facetracks.transforms.inputs.images import UnusableImageError, read_image
from facetracks.transforms.video.chunk_planner import plan_chunks
from facetracks.transforms.video.container import UnreadableVideoError

pillow_heif.register_heif_opener()


def write_image(path, orientation=1):
    """Write an image with a red corner, and return its BGR pixels as displayed."""
    image = Image.new("RGB", (96, 64), "gray")
    image.paste("red", (0, 0, 32, 32))
    image.getexif()[ExifTags.Base.Orientation] = orientation
    image.save(path, exif=image.getexif().tobytes(), quality=90)
    return np.asarray(ImageOps.exif_transpose(image))[..., ::-1]


@pytest.mark.parametrize("orientation", [1, 2, 3, 5, 6, 8])
@pytest.mark.parametrize("extension", ["avif", "heic"])
def test_read_image_applies_orientation(tmp_path, extension, orientation):
    path = tmp_path / f"image.{extension}"
    expected = write_image(path, orientation)

    assert np.abs(read_image(str(path)).astype(int) - expected).mean() < 4


@pytest.mark.parametrize("extension", ["avif", "heic"])
def test_read_image_rejects_oversized_and_truncated_images(tmp_path, extension, monkeypatch):
    path = tmp_path / f"image.{extension}"
    write_image(path)
    with monkeypatch.context() as patch, pytest.raises(UnusableImageError, match="exceeds the limit"):
        patch.setattr(images, "MAX_IMAGE_PIXELS", 1000)
        read_image(str(path))
    data = path.read_bytes()
    for size in (10, 100, data.index(b"mdat") + 20):
        path.write_bytes(data[:size])
        with pytest.raises(UnusableImageError, match="damaged"):
            read_image(str(path))


@pytest.mark.parametrize("extension", ["avif", "heic"])
def test_plan_chunks_rejects_still_image(tmp_path, extension):
    path = tmp_path / f"image.{extension}"
    write_image(path)

    with pytest.raises(UnreadableVideoError, match="a still image"):
        plan_chunks(str(path), 1)
