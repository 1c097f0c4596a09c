import cv2
import numpy as np
import pytest

from facetracks.models.training.data.corpus import FAIRFACE_DIRECTORY, is_held_out, is_test_head_crop, read_sources


def test_is_held_out_selects_a_tenth_of_lfw_people_with_all_their_images():
    results = [{is_held_out("lfw", f"Person_{person}_{index:04}.jpg") for index in range(5)} for person in range(300)]

    assert all(len(result) == 1 for result in results)
    assert 15 < results.count({True}) < 45


@pytest.mark.parametrize("source", ["video", "dialogue"])
def test_is_held_out_is_constant_within_video(source):
    for video_index in range(30):
        assert len({is_held_out(source, f"{video_index}.mp4@{frame}") for frame in range(9)}) == 1


def test_is_test_head_crop_selects_5000_of_40000():
    assert sum(is_test_head_crop(f"{number}.jpg") for number in range(1, 40_001)) == 5000


def test_read_sources_omits_test_head_crops(tmp_path):
    (tmp_path / FAIRFACE_DIRECTORY).mkdir(parents=True)
    for number in (7, 8, 9):
        cv2.imwrite(str(tmp_path / FAIRFACE_DIRECTORY / f"{number}.jpg"), np.zeros((224, 224, 3), np.uint8))

    assert [image.name for image in read_sources(tmp_path, ("portraits",))] == ["7.jpg", "9.jpg"]
