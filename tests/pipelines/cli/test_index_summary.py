"""The summary of `index`."""

import shutil

import facetracks
from facetracks.pipelines.cli.index_summary import print_index_summary


def test_summary_counts_skipped_files_separately(sample_video, sample_video_index, tmp_path, capsys):
    index_directory = shutil.copytree(sample_video_index[0], tmp_path / "index")

    print_index_summary(facetracks.index(sample_video, index_directory, processes=1))

    assert capsys.readouterr().out.splitlines()[:3] == [
        "Indexed 0 videos, 0 s, 0 tracks, 0 failed, 0 partial",
        "1 file skipped, already in the index",
        "With those indexed earlier: 1 video, 8 s, 3 tracks",
    ]
