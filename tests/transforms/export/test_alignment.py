"""The position, scale and color of mouth crops."""

import av
import cv2
import numpy as np
import pytest

import facetracks
from tests.support.corpora import export_clips, read_clip_frames
from tests.support.synthetic_speech import render_talking_frames
from tests.support.videos import render_scene

MEAN_FACE = np.array([(102.07, 94.27), (156.36, 93.58), (128.27, 127.70), (129.31, 157.82)])
CROP_SIZE = 96
FRAME_TRANSFORMS = {
    "large": lambda frame: cv2.resize(frame, None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC),
    "anamorphic": lambda frame: cv2.resize(frame, None, fx=0.5, fy=1, interpolation=cv2.INTER_AREA),
    "rotated": lambda frame: cv2.warpAffine(frame, cv2.getRotationMatrix2D((240, 135), 18, 1), (480, 270)),
}
# The names for PyAV's converter, and FFmpeg's numeric tags.
BT601_LIMITED_RANGE = {"dst_colorspace": "ITU601", "dst_color_range": "MPEG"}, (6, 1)
BT709_FULL_RANGE = {"dst_colorspace": "ITU709", "dst_color_range": "JPEG"}, (1, 2)


def write_variant(path, frames, variant):
    """Encode RGB `frames` with the geometry or color space that `variant` names."""
    if variant in FRAME_TRANSFORMS:
        frames = list(map(FRAME_TRANSFORMS[variant], frames))
    conversion, tags = BT709_FULL_RANGE if variant == "bt709_full_range" else BT601_LIMITED_RANGE
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "ultrafast", "crf": "12"})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.sample_aspect_ratio = 2 if variant == "anamorphic" else 1
        stream.cctx.colorspace, stream.cctx.color_range = tags
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(format="yuv420p", **conversion)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def compute_reference_crop(frame, face_x):
    """Align the face at `face_x` in `frame` to the mean face with OpenCV, and crop around the mouth."""
    (face,) = facetracks.find_faces(render_scene(("admiral", 240, 125, 130))).to_pylist()
    names = "left_eye", "right_eye", "nose", "mouth"
    landmarks = [(face[f"{name}_x"] - 240 + face_x, face[f"{name}_y"]) for name in names]
    matrix, _ = cv2.estimateAffinePartial2D(np.array(landmarks), MEAN_FACE, ransacReprojThreshold=99)
    mouth_x, mouth_y = landmarks[-1]
    matrix[:, 2] += CROP_SIZE / 2 - matrix @ (mouth_x, mouth_y, 1)
    return cv2.warpAffine(frame, matrix, (CROP_SIZE, CROP_SIZE))


@pytest.mark.parametrize("variant", ["default", "large", "anamorphic", "rotated", "at_edge", "bt709_full_range"])
def test_mouth_crop_matches_reference_position_scale_and_color(tmp_path, variant):
    face_x = 30 if variant == "at_edge" else 240
    person = "admiral", face_x, 125, 130, lambda time: 1 - np.cos(4 * time)
    frames = list(render_talking_frames(np.arange(30) / 25, person))
    if variant == "at_edge":
        frames = [frame[:, :240].copy() for frame in frames]
    facetracks.index(write_variant(tmp_path / "clip.mp4", frames, variant), tmp_path / "index")

    (clip,) = export_clips(tmp_path / "index", tmp_path / "corpus", speaking_only=False)

    actual = read_clip_frames(tmp_path / "corpus" / clip["video_file"])[0].astype(float)
    expected = compute_reference_crop(frames[0], face_x)
    correlations = cv2.matchTemplate(np.float32(actual), np.float32(expected[20:76, 20:76]), cv2.TM_CCOEFF_NORMED)
    assert correlations.max() > 0.85
    assert np.unravel_index(correlations.argmax(), correlations.shape) == pytest.approx((20, 20), abs=5)
    np.testing.assert_allclose(actual[24:72, 24:72].mean(axis=(0, 1)), expected[24:72, 24:72].mean(axis=(0, 1)), atol=4)
