import json

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.util import assert_that, equal_to

import facetracks
from tests.support.commands import read_tables
from tests.support.pipelines import create_pipeline, decode_videos, get_counters
from tests.support.videos import load_background, write_video


@pytest.fixture(scope="module")
def panning_video(tmp_path_factory):
    """Four seconds of a slow pan over a mostly blue image."""
    frames = [np.roll(load_background(), 2 * index, axis=1) for index in range(100)]
    return write_video(tmp_path_factory.mktemp("pan") / "pan.mp4", frames)


@pytest.mark.parametrize(("has_transform", "setting"), [(True, True), (True, False), (False, True)])
def test_windows_are_rejected_only_with_the_transform_and_the_setting(panning_video, tmp_path, has_transform, setting):
    with create_pipeline() as pipeline:
        runs = decode_videos(pipeline, panning_video, settings=facetracks.Settings(skin_prescreen=setting))
        if has_transform:
            runs = runs | facetracks.PrescreenSkin()
        runs | facetracks.ScoreFaces() | facetracks.TrackFaces() | facetracks.WriteFaceTracks(tmp_path)

    is_active = has_transform and setting
    assert (get_counters(pipeline)["skin_rejected_windows"] > 0) == is_active
    assert json.loads(read_tables(tmp_path)["videos"][0]["settings"])["skin_prescreen"] == is_active


def test_skin_mask_covers_the_face_and_not_the_sky(sample_video):
    def sample_mask(run):
        mask = next(iter(run.frames)).skin
        rows, columns = mask.shape
        return bool(mask[rows * 130 // 270, columns * 150 // 480]), bool(mask[1, columns * 3 // 4])

    with create_pipeline() as pipeline:
        runs = decode_videos(pipeline, sample_video, settings=facetracks.Settings()) | facetracks.PrescreenSkin()
        assert_that(runs | beam.Map(sample_mask), equal_to([(True, False)]))
