"""`report --proxies`."""

import shutil

import av
import numpy as np
import pytest

import facetracks
from tests.support.reports import read_overview
from tests.support.versions import remove_source, update_video_row


def get_proxy_paths(report_directory):
    """Return the paths of the two proxies of `sample_index`: of the talk show, and of the MPEG-2 file."""
    return [report_directory / "proxies" / name for name in read_overview(report_directory)["videos"]["proxy"] if name]


def decode_frames(path):
    with av.open(path) as container:
        return [(frame.time, frame.to_ndarray(format="gray").astype(float)) for frame in container.decode(video=0)]


def test_proxy_has_the_source_frames_at_the_times_of_the_tables(sample_index, proxy_report):
    show_path, programme_path = get_proxy_paths(proxy_report)

    times, images = zip(*decode_frames(programme_path))

    source_times, source_images = zip(*decode_frames(sample_index.with_name("programme.mpg")))
    assert source_times[0] > 0.1
    assert times == pytest.approx(np.arange(200) / 25)
    assert max(np.abs(image - source).mean() for image, source in zip(images, source_images)) < 5
    with av.open(show_path) as container:
        assert [stream.cctx.name for stream in container.streams] == ["h264", "aac"]
        assert max(np.abs(frame.to_ndarray()).max() for frame in container.decode(audio=0)) > 0.05


def test_proxies_resume_survive_a_move_and_go_with_their_video(sample_index, proxy_report, tmp_path):
    index_directory = shutil.copytree(sample_index, tmp_path / "index")
    report_directory = shutil.copytree(proxy_report, tmp_path / "report")
    show_id, _, programme_id = read_overview(report_directory)["videos"]["video_id"]
    show_path, programme_path = get_proxy_paths(report_directory)
    programme_path.rename(programme_path.with_name(f".{programme_path.name}.part"))  # as after a kill
    update_video_row(index_directory, show_id, path="/moved/show.mp4")
    failures = []
    fractions = []

    facetracks.report(
        index_directory,
        report_directory,
        proxies=True,
        processes=1,
        progress=fractions.append,
        on_failure=lambda *failure: failures.append(failure),
    )

    assert set(show_path.parent.iterdir()) == {show_path, programme_path}
    assert (failures, fractions[-1]) == ([], 1)
    remove_source(index_directory, programme_id)
    facetracks.report(index_directory, report_directory)
    assert list(show_path.parent.iterdir()) == [show_path]
    assert read_overview(report_directory)["has_proxies"]
