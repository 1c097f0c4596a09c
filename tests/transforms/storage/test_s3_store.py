import io
import itertools
import os
import pickle

import pytest

from facetracks.transforms import storage

READ_FUNCTIONS = storage.stat_file, storage.open_file, storage.read_bytes
LIST_FUNCTIONS = storage.list_files, storage.stat_files, storage.glob_files, storage.list_by_prefix


def test_missing_object_raises_file_not_found(mock_s3):
    for read in READ_FUNCTIONS:
        with pytest.raises(FileNotFoundError, match="No such file or directory: 's3://news/a'"):
            read("s3://news/a")
    assert not storage.exists("s3://news/a")
    storage.delete_file("s3://news/a")


@pytest.mark.parametrize(("status", "expected_type"), [(403, PermissionError), (400, OSError)])
def test_failed_request_raises_one_line(mock_s3, status, expected_type):
    mock_s3.on_request = lambda method, key: (status, "SomeCode")

    for function in (*READ_FUNCTIONS, *LIST_FUNCTIONS, storage.exists, storage.delete_file, storage.delete_directory):
        with pytest.raises(OSError, match=f"SomeCode: two lines|{status}") as raised:
            function("s3://news/in/a")
        error = pickle.loads(pickle.dumps(raised.value))
        assert type(error) is expected_type
        assert "s3://news/in" in str(error)


def test_missing_bucket_is_not_an_empty_listing(mock_s3):
    with pytest.raises(FileNotFoundError, match="NoSuchBucket"):
        storage.list_files("s3://nwes")


def test_read_bytes_returns_one_version_of_a_replaced_object(mock_s3):
    versions = [b"a" * 10, b"b" * 1000, b"c"]
    next_versions = itertools.cycle(versions)
    mock_s3.on_request = lambda method, key: mock_s3.objects.update(a=next(next_versions))

    assert all(storage.read_bytes("s3://news/a") in versions for _ in versions)


def test_open_file_does_not_mix_versions(mock_s3):
    mock_s3.objects["a"] = bytes(2_000_000)

    with storage.open_file("s3://news/a") as file:
        file.read(10)
        mock_s3.objects["a"] = b"b" * 2_000_000
        file.seek(1_500_000)
        with pytest.raises(OSError, match="replaced while it was being read"):
            file.read(10)


def test_open_file_sends_one_request_per_seek(mock_s3):
    data = mock_s3.objects["a"] = os.urandom(3_000_000)

    with storage.open_file("s3://news/a") as file:
        assert file.seek(-1_000_000, io.SEEK_END) == 2_000_000
        assert file.read() == data[2_000_000:]
        file.seek(0)
        assert b"".join(iter(lambda: file.read(100_000), b"")) == data

    assert [method for method, _ in mock_s3.requests] == ["HEAD", "GET", "GET"]


def test_server_errors_are_retried(mock_s3, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    errors = [(503, "SlowDown")] * 8
    mock_s3.on_request = lambda method, key: errors.pop() if errors else None

    storage.write_atomically("s3://news/a", b"data", "")

    assert mock_s3.objects == {"a": b"data"}


def test_empty_file_round_trips(mock_s3):
    storage.write_atomically("s3://news/a", b"", "")

    assert storage.read_bytes("s3://news/a") == b""
    with storage.open_file("s3://news/a") as file:
        assert file.read() == b""


def test_delete_directory_deletes_only_that_directory(mock_s3):
    mock_s3.objects = dict.fromkeys(["a[1]/", "a[1]/.hidden", "a[1]/b/c", "a1/b", "a[1]b"], b"")

    storage.delete_directory("s3://news/a[1]")

    assert set(mock_s3.objects) == {"a1/b", "a[1]b"}
