import pytest

from facetracks.transforms import storage
from tests.support.file_trees import LISTINGS, list_relative_paths, write_tree


@pytest.mark.parametrize("prefix", ["", "archive/"])
def test_listings_equal_those_of_a_local_directory(mock_s3, tmp_path, prefix):
    mock_s3.objects = {prefix + key: data for key, data in write_tree(tmp_path).items()}
    root = f"s3://news/{prefix}".rstrip("/")

    for function, argument in LISTINGS:
        expected = list_relative_paths(function, tmp_path, argument)
        assert list_relative_paths(function, root, argument) == expected, (function, argument)


def test_listing_and_stat_report_the_same_time(mock_s3):
    mock_s3.objects["a"] = b"data"

    assert storage.stat_files("s3://news") == {"s3://news/a": storage.stat_file("s3://news/a")}


@pytest.mark.parametrize("url", ["s3://news/a#1.ts", "gs://news/date?x=1/a.ts"])
def test_redact_path_keeps_an_objects_whole_name(url):
    assert storage.redact_path(url) == url
    assert storage.redact_path(url.replace("//", "//user:password@")) == url
