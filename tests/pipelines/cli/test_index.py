"""The `index` command: person IDs, thumbnails, timecode and `--embedder`."""

import cv2
import numpy as np
import onnx
import pytest

import facetracks
from tests.support.commands import index_in_process, run_command
from tests.support.videos import TEST_FACES, render_frame_number, render_scene, write_video


def write_offset_embedder(path):
    """Write an ONNX model of a face's coarse colors, with an offset that makes every cosine greater than 0.9."""
    input_info = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 3, 112, 112])
    output_info = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    nodes = [
        onnx.helper.make_node("AveragePool", ["x"], ["cells"], kernel_shape=[14, 14], strides=[14, 14]),
        onnx.helper.make_node("Add", ["cells", "offset"], ["y"]),
    ]
    offset = onnx.numpy_helper.from_array(np.float32(3), "offset")
    graph = onnx.helper.make_graph(nodes, "colors", [input_info], [output_info], [offset])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def test_index_reidentifies_people_but_separates_simultaneous_faces(sample_index):
    tracks = facetracks.Index(sample_index).sql("FROM appearances WHERE name LIKE '=%' ORDER BY track_id").to_pylist()

    rows = [(track["start_frame"], track["person_id"], track["is_still"]) for track in tracks]
    assert rows[:3] == [(0, 0, False), (100, 1, False), (100, 0, False)]
    assert sorted(rows[3:]) == [(150, 1, True), (150, 2, True)]  # either of the two photos can be the better match


def test_index_writes_centered_thumbnail_for_each_track(sample_index):
    rows = facetracks.Index(sample_index).sql("FROM tracks LEFT JOIN thumbnails USING (video_id, track_id)").to_pylist()

    assert len(rows) == 8
    for row in rows:
        assert row["start_frame"] <= row["frame"] < row["end_frame"]
        thumbnail = cv2.imdecode(np.frombuffer(row["jpeg"], np.uint8), cv2.IMREAD_COLOR_RGB)
        (face,) = facetracks.find_faces(thumbnail).to_pylist()
        assert face["x"] + face["w"] / 2 == pytest.approx(48, abs=6)
    other_faces = [jpeg for row in rows for jpeg in row["other_faces"]]
    shapes = {cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).shape for jpeg in other_faces}
    assert shapes == {(64, 64, 3)}


@pytest.mark.parametrize(
    ("file_name", "codec"), [("clip.mov", "libx264"), ("clip.mxf", "mpeg2video"), ("clip.ts", "mpeg2video")]
)
def test_index_records_start_timecode(tmp_path, file_name, codec):
    timecode = "10:02:03:04"

    def set_timecode(stream):
        stream.container.metadata["timecode"] = timecode

    codec_options = {"gop_timecode": timecode} if file_name == "clip.ts" else {}
    frames = [render_frame_number(frame_number) for frame_number in range(10)]
    path = write_video(tmp_path / file_name, frames, codec, codec_options, setup=set_timecode)

    assert index_in_process(path)["videos"][0]["timecode"] == timecode


def test_embedder_threshold_follows_tracks_on_screen_together(tmp_path):
    embedder_path = write_offset_embedder(tmp_path / "embedder.onnx")
    both_people = [
        render_scene(("astronaut", 110, 130, 90), ("admiral", 350, 130, 90), bust=True),
        render_scene(("admiral", 110, 130, 90), ("astronaut", 350, 130, 90), background="brick.png", bust=True),
    ]
    single_people = [render_scene((name, 240, 130, 90), background="coffee.png", bust=True) for name in TEST_FACES]
    scenes = [single_people[0], *both_people * 3, single_people[1]]
    video = write_video(tmp_path / "a.mp4", [scene for scene in scenes for _ in range(15)])

    person_ids = [track["person_id"] for track in index_in_process(video, embedder=embedder_path)["tracks"]]

    assert (person_ids[0], person_ids[-1]) == (0, 1)
    assert sorted(person_ids) == [0] * 7 + [1] * 7


def test_invalid_embedder_exits_with_2(sample_video, tmp_path):
    result = run_command("index", sample_video, "--output", tmp_path / "out", "--embedder", sample_video)

    assert result.returncode == 2
    assert f"{sample_video.name}: " in result.stderr
    assert "not an ONNX model" in result.stderr
