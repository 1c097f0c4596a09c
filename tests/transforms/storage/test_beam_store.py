"""Beam's own file systems and I/O classes for Google Cloud Storage and Azure, over fake clients."""

import io
import time
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from apache_beam.io.azure import blobstoragefilesystem, blobstorageio
from apache_beam.io.gcp import gcsfilesystem, gcsio

from facetracks.transforms import storage
from facetracks.transforms.storage import remote
from tests.support.mock_s3 import MODIFICATION_TIME

URLS = "gs://news/a[1]", "azfs://account/news/a[1]"


class HttpError(Exception):
    def __init__(self, code):
        super().__init__(f"status\n{code}")
        self.code = code


@pytest.fixture
def client(monkeypatch):
    """A fake of both vendors' clients, with one blob."""
    modified = datetime.fromtimestamp(MODIFICATION_TIME, UTC)
    bucket = SimpleNamespace(name="news")
    blob = SimpleNamespace(name="a[1]", bucket=bucket, size=4, updated=modified, last_modified=modified)
    client = MagicMock()
    client.get_blob = client.bucket().get_blob = client.get_blob_client().get_blob_properties = MagicMock()
    client.get_blob.return_value = blob
    client.list_blobs.return_value = client.get_container_client().list_blobs.return_value = [blob]
    monkeypatch.setattr(gcsfilesystem.GCSFileSystem, "_gcsIO", lambda self: gcsio.GcsIO(client))
    monkeypatch.setattr(blobstorageio, "AZURE_DEPS_INSTALLED", True)
    monkeypatch.setattr(blobstorageio, "ResourceNotFoundError", LookupError, raising=False)
    azure_class = blobstoragefilesystem.BlobStorageFileSystem
    monkeypatch.setattr(azure_class, "_blobstorageIO", lambda self: blobstorageio.BlobStorageIO(client))
    remote._create_store.cache_clear()
    yield client
    remote._create_store.cache_clear()


@pytest.fixture(params=["GMT0BST,M3.5.0/1,M10.5.0", "EST5EDT,M3.2.0,M11.1.0", "IST-5:30"])
def time_zone(request):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


def test_modification_time_is_independent_of_time_zone(client, mock_s3, time_zone):
    mock_s3.objects["a[1]"] = b"data"

    for url in (*URLS, "s3://news/a[1]"):
        assert storage.stat_file(url) == (4, MODIFICATION_TIME)
        assert storage.stat_files(url.rpartition("/")[0]) == {url: (4, MODIFICATION_TIME)}


@pytest.mark.parametrize("url", URLS)
@pytest.mark.parametrize(("code", "expected_type"), [(404, FileNotFoundError), (403, PermissionError), (400, OSError)])
def test_client_error_becomes_os_error(client, url, code, expected_type):
    client.get_blob.side_effect = HttpError(code)

    for read in (storage.stat_file, storage.open_file, storage.read_bytes):
        with pytest.raises(OSError, match=f"status {code}|No such file") as raised:
            read(url)
        assert type(raised.value) is expected_type


def test_read_bytes_repeats_a_read_during_which_the_object_changed(client, monkeypatch):
    contents = [b"longer data", b"long"]

    def open_blob(*arguments, **options):
        client.get_blob.return_value.size = 11
        return io.BytesIO(contents.pop())

    monkeypatch.setattr(gcsio.GcsIO, "open", open_blob)

    assert storage.read_bytes(URLS[0]) == b"longer data"


def test_delete_file_takes_no_pattern(client):
    storage.delete_file(URLS[1])

    client.get_blob_client.assert_called_with("news", "a[1]")
    client.get_blob_client().delete_blob.assert_called_once()
