"""Faces are found in the image as a player displays it, however it is stored."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from facetracks.models.arrays import NO_FACES
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.loader import load_default_detector
from facetracks.transforms.video.container import demux_packets
from tests.support.commands import get_face_center, index_in_process
from tests.support.decoding import concatenate_files, decode_frames
from tests.support.mov_boxes import set_clean_aperture
from tests.support.videos import HEIGHT, WIDTH, render_scene, write_video


def assert_face_at(path, x, y):
    """Index `path`, and assert that it has the standard display size and one face at (`x`, `y`) in each frame."""
    tables = index_in_process(path)
    (video,) = tables["videos"]
    assert (video["width"], video["height"], video["status"]) == (WIDTH, HEIGHT, "ok")
    assert len(tables["faces"]) == video["frames"]
    centers = [get_face_center(face) for face in tables["faces"]]
    np.testing.assert_allclose(centers, [(x, y)] * len(centers), atol=8)


def render_half_width_frames():
    return [render_scene(("astronaut", 330, 100, 80))[:, ::2]] * 12


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_rotated_and_mirrored_frames_are_upright(tmp_path, quarter_turns, is_mirrored):
    upright = render_scene(("astronaut", 130, 100, 80))
    stored = np.rot90(upright[:, ::-1] if is_mirrored else upright, -quarter_turns)

    def set_rotation(stream):
        stream.set_display_rotation(90 * quarter_turns, is_mirrored)

    path = write_video(tmp_path / "clip.mp4", [stored] * 12, setup=set_rotation)

    assert_face_at(path, 130, 100)


@pytest.mark.parametrize(("name", "codec"), [("clip.ts", "libx264"), ("clip.mov", "mpeg4"), ("clip.mkv", "ffv1")])
def test_pixel_aspect_ratio_is_applied(tmp_path, name, codec):
    def set_aspect_ratio(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)

    path = write_video(tmp_path / name, render_half_width_frames(), codec, setup=set_aspect_ratio)

    assert_face_at(path, 330, 100)


def test_pixel_aspect_ratio_of_container_is_applied(tmp_path):
    source_path = write_video(tmp_path / "clip.mp4", render_half_width_frames())
    path = tmp_path / "flagged.mkv"
    with av.open(str(source_path)) as source, av.open(str(path), "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        stream.cctx.sample_aspect_ratio = Fraction(2)
        for packet in demux_packets(source):
            packet.stream = stream
            output.mux(packet)

    assert_face_at(path, 330, 100)


@pytest.mark.parametrize("color_range", ["MPEG", "JPEG"])
@pytest.mark.parametrize("matrix", ["ITU601", "ITU709"])
def test_color_range_and_matrix_do_not_change_skin_mask_or_face(tmp_path, matrix, color_range):
    rgb = render_scene(("admiral", 330, 100, 80))
    frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
    frame = frame.reformat(format="yuv420p", dst_colorspace=matrix, dst_color_range=color_range)
    path = tmp_path / "clip.mkv"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 25, width=WIDTH, height=HEIGHT)
        stream.cctx.colorspace = frame.colorspace
        stream.cctx.color_range = frame.color_range
        for index in range(12):
            frame.pts = index
            container.mux(stream.encode(frame))
    skin_model = load_default_detector().skin
    original_image = YuvImage.from_bgr(np.ascontiguousarray(rgb[..., ::-1]))

    mask = skin_model.compute_mask(decode_frames(path)[0].picture, (27, 48), NO_FACES)

    assert mask[8:13, 31:35].mean() > 0.85
    assert (mask == skin_model.compute_mask(original_image, (27, 48), NO_FACES)).mean() > 0.93
    assert_face_at(path, 330, 100)


@pytest.mark.parametrize("pixel_format", ["yuv411p", "yuv422p10le", "yuv444p", "gray", "bgr0"])
def test_pixel_format_is_converted(tmp_path, pixel_format):
    def set_pixel_format(stream):
        stream.cctx.pix_fmt = pixel_format

    frames = [render_scene(("admiral", 330, 100, 80))] * 12
    path = write_video(tmp_path / "clip.mkv", frames, "ffv1", setup=set_pixel_format)

    assert_face_at(path, 330, 100)


def test_size_change_keeps_coordinates_of_first_frame(tmp_path):
    frame = render_scene(("astronaut", 330, 100, 80))
    parts = [
        write_video(tmp_path / f"{scale}.h264", [frame.repeat(scale, 0).repeat(scale, 1)] * 20) for scale in (1, 2)
    ]

    assert_face_at(concatenate_files(tmp_path / "joined.h264", *parts), 330, 100)


def test_interlaced_face_lies_between_two_fields(tmp_path):
    frames = [render_scene(("astronaut", 150 + 6 * index, 130, 90)) for index in range(30)]
    for index, frame in enumerate(frames):
        frame[1::2] = render_scene(("astronaut", 153 + 6 * index, 130, 90))[1::2]

    tables = index_in_process(write_video(tmp_path / "clip.ts", frames, "mpeg2video", {"flags": "+ildct+ilme"}))

    (video,) = tables["videos"]
    assert (video["interlaced"], video["fps"]) == (True, 25)
    assert [get_face_center(face)[0] for face in tables["faces"]] == pytest.approx(151.5 + 6 * np.arange(30), abs=6)


@pytest.mark.parametrize("quarter_turns", [0, 1])
def test_clean_aperture_is_applied_before_rotation(tmp_path, quarter_turns):
    visible = np.rot90(render_scene(("astronaut", 130, 100, 80)), -quarter_turns)
    stored = np.pad(visible, ((40, 0), (200, 20), (0, 0)), "reflect")  # the border shows a second face

    def set_rotation(stream):
        stream.set_display_rotation(90 * quarter_turns)

    path = write_video(tmp_path / "clip.mp4", [stored] * 12, setup=set_rotation)
    set_clean_aperture(path, visible.shape[1], visible.shape[0], center_dx=90, center_dy=20)

    assert_face_at(path, 130, 100)


def test_matroska_pixel_crop_is_applied(tmp_path):
    stored = np.pad(np.zeros((32, 48, 3), np.uint8), ((8, 0), (12, 4), (0, 0)), constant_values=255)
    source_path = write_video(tmp_path / "clip.mp4", [stored] * 3)
    set_clean_aperture(source_path, 48, 32, center_dx=4, center_dy=4)
    path = tmp_path / "cropped.mkv"
    with av.open(str(source_path)) as source, av.open(str(path), "w") as output:  # PyAV can only copy a crop
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in demux_packets(source):
            packet.stream = stream
            output.mux(packet)

    image = decode_frames(path)[0].picture

    assert image.size == (48, 32)
    assert image.to_rgb().max() < 40


@pytest.mark.parametrize("row_step", [2, 1])
def test_field_coded_hevc_has_full_height(tmp_path, row_step):
    """With a `row_step` of 1, whole frames are wrongly flagged as fields."""
    scene = np.pad(render_scene(("astronaut", 130, 100, 80)), ((0, 2), (0, 0), (0, 0)))
    frames = [scene[index % row_step :: row_step] for index in range(24)]
    options = {"x265-params": "interlace=tff:log-level=none:pools=none", "preset": "ultrafast"}
    path = write_video(tmp_path / "clip.ts", frames, "libx265", options, rate=50)

    tables = index_in_process(path)

    assert [(video["width"], video["height"]) for video in tables["videos"]] == [(480, 272)]
    assert len(tables["tracks"]) == 1
    assert get_face_center(tables["faces"][0]) == pytest.approx((130, 100), abs=8)


@pytest.mark.parametrize("extension", ["mxf", "mov", "ts"])
@pytest.mark.parametrize(("coded_height", "expected_size"), [(608, (768, 576)), (512, (648, 486))])
def test_imx_vbi_rows_are_cropped(tmp_path, extension, coded_height, expected_size):
    def set_imx_format(stream):
        stream.cctx.pix_fmt = "yuv422p"
        stream.cctx.sample_aspect_ratio = Fraction(4 * coded_height, 3 * 720)

    pixels = np.zeros((coded_height, 720, 3), np.uint8)
    pixels[: coded_height - expected_size[1]] = 255
    path = write_video(tmp_path / f"clip.{extension}", [pixels] * 3, "mpeg2video", setup=set_imx_format)

    image = decode_frames(path)[0].picture

    assert image.size == expected_size
    assert image.to_rgb().max() < 40


@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize(("matrix_name", "matrix_tag"), [("ITU601", 6), ("ITU709", 1)])
def test_thumbnail_has_source_colors(tmp_path, matrix_name, matrix_tag, is_full_range):
    background = (40, 190, 60)
    scene = np.full((HEIGHT, WIDTH, 3), background, np.uint8)
    face_region = np.s_[85:175, 205:275]
    scene[face_region] = render_scene(("astronaut", 240, 130, 90))[face_region]
    color_range = 2 if is_full_range else 1
    path = tmp_path / "clip.mp4"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "ultrafast"}, width=WIDTH, height=HEIGHT)
        stream.cctx.colorspace = matrix_tag
        stream.cctx.color_range = color_range
        frame = av.VideoFrame.from_ndarray(scene, "rgb24")
        frame = frame.reformat(format="yuv420p", dst_colorspace=matrix_name, dst_color_range=color_range)
        for frame.pts in range(12):
            container.mux(stream.encode(frame))
        container.mux(stream.encode())

    (thumbnail,) = index_in_process(path)["thumbnails"]

    rgb = cv2.imdecode(np.frombuffer(thumbnail["jpeg"], np.uint8), cv2.IMREAD_COLOR_RGB)
    assert rgb[:6, :6].mean(axis=(0, 1)) == pytest.approx(background, abs=5)
