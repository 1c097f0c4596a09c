"""The limit on the number of faces in a frame."""

from facetracks.transforms.detection import video_detector
from tests.support.commands import index_in_process
from tests.support.videos import render_scene, write_video


def test_too_many_faces_in_frame_fail_video(tmp_path, monkeypatch):
    monkeypatch.setattr(video_detector, "MAX_FACES_PER_FRAME", 1)
    frame = render_scene(("admiral", 120, 120, 100), ("astronaut", 350, 140, 60))

    (video,) = index_in_process(write_video(tmp_path / "clip.mp4", [frame] * 12))["videos"]

    assert video["status"] == "failed"
    assert "more than 1 faces" in video["error"]
