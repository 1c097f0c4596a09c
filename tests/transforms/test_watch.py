import os
import shutil

import apache_beam as beam
from apache_beam.testing.util import assert_that, equal_to

import facetracks
from facetracks.transforms import watch
from facetracks.transforms.execution.worker_pool import open_worker_pool
from tests.support.live_streams import PLAYLIST_FRAME_COUNT, get_interview_playlist
from tests.support.stream_server import MockStreamServer


def summarize_final_update(update):
    if update.is_final:
        yield os.path.basename(update.video["path"]), update.video["status"], update.video["frames"]


def test_watch_emits_final_update_of_stream(tmp_path):
    with (
        MockStreamServer(get_interview_playlist()) as server,
        open_worker_pool(1),
        beam.Pipeline(options=facetracks.beam_options(processes=1)) as pipeline,
    ):
        updates = pipeline | facetracks.Watch([f"news={server.url}/all.m3u8"], tmp_path, processes=1)

        assert_that(updates | beam.FlatMap(summarize_final_update), equal_to([("news", "ok", PLAYLIST_FRAME_COUNT)]))


def test_watch_emits_update_for_file_in_each_directory(sample_video, tmp_path):
    directories = [tmp_path / "a", tmp_path / "b"]
    for directory in directories:
        directory.mkdir()
    shutil.copy(sample_video, tmp_path / "a" / "video.mp4")
    (tmp_path / "b" / "invalid.mp4").write_text("not a video")

    # A batch that has started before the deadline is completed.
    with open_worker_pool(1), beam.Pipeline(options=facetracks.beam_options(processes=1)) as pipeline:
        updates = pipeline | facetracks.Watch(directories, tmp_path / "out", processes=1, duration=5, settle=0)

        expected = [("video.mp4", "ok", 200), ("invalid.mp4", "failed", 0)]
        assert_that(updates | beam.FlatMap(summarize_final_update), equal_to(expected))


def test_watch_streaming_graph_indexes_directory(tmp_path, monkeypatch):
    # FnApiRunner can run the splittable DoFn if the deadline has passed at the first poll, so that nothing is deferred.
    monkeypatch.setattr(watch, "is_local_runner", lambda options: False)
    inbox = tmp_path / "in"
    inbox.mkdir()
    (inbox / "invalid.mp4").write_text("not a video")

    with open_worker_pool(1), beam.Pipeline(options=facetracks.beam_options(processes=1)) as pipeline:
        updates = pipeline | facetracks.Watch([inbox], tmp_path / "out", processes=1, duration=1e-6, settle=0)

        assert_that(updates | beam.FlatMap(summarize_final_update), equal_to([("invalid.mp4", "failed", 0)]))
