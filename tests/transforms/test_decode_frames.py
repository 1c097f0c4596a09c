import pickle

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.io import fileio
from apache_beam.testing.util import assert_that, equal_to

import facetracks
from tests.support.pipelines import create_pipeline, decode_videos
from tests.support.videos import HEIGHT, WIDTH, read_frame_number, render_frame_number, render_scene, write_video


def test_frames_have_their_source_numbers_and_times_after_a_shuffle(tmp_path):
    video = write_video(tmp_path / "numbers.ts", [render_frame_number(number) for number in range(120)])

    with create_pipeline() as pipeline:
        frames = (
            decode_videos(pipeline, video)
            | beam.Map(lambda run: run.filter_frames(lambda frame: frame.number % 7 == 3))
            | beam.Reshuffle()
            | beam.FlatMap(lambda run: run.frames)
            | beam.Map(lambda frame: (read_frame_number(frame), frame.number, frame.time))
        )
        assert_that(frames, equal_to([(number, number, number / 25) for number in range(3, 120, 7)]))


def test_rgb_matches_the_encoded_image(sample_video):
    expected = render_scene(("astronaut", 150, 130, 90)).astype(int)

    def compare_first_frame(run):
        rgb = run.frames[0].rgb
        return rgb.shape, len(run.frames), bool(np.abs(rgb - expected).mean() < 4)

    with create_pipeline() as pipeline:
        runs = decode_videos(pipeline, sample_video, settings=facetracks.Settings())
        assert_that(runs | beam.Map(compare_first_frame), equal_to([((HEIGHT, WIDTH, 3), 200, True)]))


def test_run_is_pickled_without_pixels_even_after_indexing(sample_video):
    def is_small(run):
        return len(run.frames) >= 40 and len(pickle.dumps(run)) < 3000

    with create_pipeline() as pipeline:
        assert_that(decode_videos(pipeline, sample_video) | beam.Map(is_small), equal_to([True] * 4))


@pytest.mark.parametrize("reads_matches", [False, True])
def test_input_can_be_matched_files_with_repeats(sample_video, reads_matches):
    with create_pipeline() as pipeline:
        files = pipeline | beam.Create([str(sample_video), f"{sample_video.parent}/*.mp4"]) | fileio.MatchAll()
        if reads_matches:
            files = files | fileio.ReadMatches()
        paths = files | facetracks.DecodeFrames() | beam.Map(lambda run: run.path)
        assert_that(paths, equal_to([str(sample_video)]))


def test_unreadable_file_gives_one_run_without_frames(tmp_path):
    (tmp_path / "junk.mp4").write_text("junk")

    with create_pipeline() as pipeline:
        runs = decode_videos(pipeline, tmp_path / "junk.mp4", tmp_path / "missing.mp4")
        assert_that(runs | beam.Map(lambda run: list(run.frames)), equal_to([[], []]))
