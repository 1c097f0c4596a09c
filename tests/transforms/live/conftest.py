import pytest

from tests.support.live_streams import get_interview_playlist
from tests.support.stream_server import MockStreamServer


@pytest.fixture
def playlist():
    return get_interview_playlist()


@pytest.fixture
def server(playlist):
    with MockStreamServer(playlist) as server:
        yield server
