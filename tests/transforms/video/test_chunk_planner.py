"""Finding a file's video streams and chunk boundaries."""

import av
import pytest

from facetracks.transforms.video.chunk_planner import plan_chunks
from tests.support.commands import get_face_center, index_in_process
from tests.support.decoding import (
    concatenate_files,
    decode_and_check_numbering,
    decode_frame_numbers,
    write_numbered_clip,
)
from tests.support.videos import HEIGHT, WIDTH, read_frame_number, render_scene, write_audio_only


def test_plan_chunks_does_not_split_at_intra_refresh(tmp_path):
    path = write_numbered_clip(tmp_path / "clip.ts", options={"x264-params": "intra-refresh=1:keyint=15"})

    frames = decode_and_check_numbering(plan_chunks(str(path), 0.5))

    assert [read_frame_number(frame) for frame in frames] == list(range(120))


def test_plan_chunks_rejects_oversized_frames(tmp_path):
    path = tmp_path / "huge.y4m"
    path.write_bytes(b"YUV4MPEG2 W9000 H9000 F25:1 C420\nFRAME\n" + bytes(1000))

    (video,) = index_in_process(path)["videos"]

    assert video["status"] == "failed"
    assert "9000x9000, over the limit" in video["error"]


def test_multiplex_gives_one_video_per_program(tmp_path):
    path = tmp_path / "multiplex.ts"
    with av.open(str(path), "w") as container:
        streams = {x: container.add_stream("libx264", 25, width=WIDTH, height=HEIGHT) for x in (120, 360)}
        for index in range(30):
            for x, stream in streams.items():
                frame = av.VideoFrame.from_ndarray(render_scene(("astronaut", x, 130, 90)), "rgb24")
                frame.pts = index
                container.mux(stream.encode(frame))
        for stream in streams.values():
            container.mux(stream.encode())

    tables = index_in_process(path)

    assert [(video["stream"], video["frames"]) for video in tables["videos"]] == [(0, 30), (1, 30)]
    for video, expected_x in zip(tables["videos"], streams):
        faces = [face for face in tables["faces"] if face["video_id"] == video["video_id"]]
        assert [get_face_center(face)[0] for face in faces] == pytest.approx([expected_x] * 30, abs=8)


def test_program_continues_after_pid_change(tmp_path):
    parts = [
        write_numbered_clip(tmp_path / f"{index}.ts", 60, 60 * index, container_options={"mpegts_start_pid": pid})
        for index, pid in enumerate(["256", "512", "256"])
    ]
    path = concatenate_files(tmp_path / "joined.ts", *parts)

    frames = decode_and_check_numbering(plan_chunks(str(path), 1))
    videos = index_in_process(path)["videos"]

    assert [read_frame_number(frame) for frame in frames] == [
        number for number in range(180) if number not in (59, 119)
    ]
    assert [(video["status"], video["frames"]) for video in videos] == [("ok", 178)]


@pytest.mark.parametrize("codecs", [("mpeg2video", "libx264"), ("libx264", "mpeg2video")])
def test_codec_change_loses_at_most_one_gop(tmp_path, codecs):
    parts = [
        write_numbered_clip(tmp_path / f"{first}.ts", 150, first, range(first + 9, first + 159), codec=codec)
        for first, codec in zip((0, 150), codecs)
    ]
    path = concatenate_files(tmp_path / "joined.ts", *parts)

    numbers = decode_frame_numbers(path, 20)

    assert len(set(range(150)) - set(numbers)) <= 2
    assert numbers[-125:] == list(range(175, 300))
    assert index_in_process(path)["videos"][0]["status"] == ("ok" if len(numbers) >= 299 else "partial")


@pytest.mark.parametrize(
    ("outer_type", "expected_videos"), [("video", [(1, 600, "ok"), (7, 75, "ok")]), ("audio", [(7, 75, "ok")])]
)
def test_program_that_starts_in_mid_file_is_found(tmp_path, outer_type, expected_videos):
    options = {"mpegts_start_pid": "512", "mpegts_service_id": "7", "mpegts_pmt_start_pid": "4100"}
    middle = write_numbered_clip(tmp_path / "middle.ts", 75, 500, container_options=options)
    outer = tmp_path / "outer.ts"
    if outer_type == "video":
        write_numbered_clip(outer, 300)
    else:
        write_audio_only(outer)
    null_packets = tmp_path / "padding"
    null_packets.write_bytes((b"\x47\x1f\xff\x10" + bytes(184)) * 40_000)
    path = concatenate_files(tmp_path / "joined.ts", outer, null_packets, middle, null_packets, outer)

    frames = decode_and_check_numbering(plan_chunks(str(path), 1))
    videos = index_in_process(path)["videos"]

    assert [read_frame_number(frame) for frame in frames[-75:]] == list(range(500, 575))
    assert [(video["programme"], video["frames"], video["status"]) for video in videos] == expected_videos
