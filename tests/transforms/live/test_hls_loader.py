import base64
import itertools

import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from tests.support.hls_clients import (
    SimulatedClock,
    get_segment_indices,
    read_all_blocks,
    render_live_playlist,
    render_media_playlist,
)

KEY = b"s3cret-s3cret-01"
ROTATED_KEY = b"s3cret-s3cret-02"


def encrypt(data, key, iv):
    padding_size = 16 - len(data) % 16
    encryptor = Cipher(algorithms.AES128(key), modes.CBC(iv.to_bytes(16))).encryptor()
    return encryptor.update(data + bytes([padding_size]) * padding_size) + encryptor.finalize()


def serve_encrypted_segment(server, index, key, iv):
    data = encrypt((server.playlist.directory / f"all{index}.ts").read_bytes(), key, iv)
    server.routes[f"all{index}.ts"] = lambda _: data


def test_loader_decrypts_with_implicit_and_explicit_iv_and_rotated_keys(server, playlist):
    data_uri = f"data:application/octet-stream;base64,{base64.b64encode(ROTATED_KEY).decode()}"
    tags = {
        0: ['#EXT-X-KEY:METHOD=AES-128,URI="key"'],
        2: [f'#EXT-X-KEY:METHOD=AES-128,URI="{data_uri}",IV=0X1F'],
        3: ["#EXT-X-KEY:METHOD=NONE"],
    }
    server.routes["index"] = lambda _: render_media_playlist(range(4), first_number=70, tags=tags)
    server.routes["key"] = lambda _: KEY
    for index, (key, iv) in enumerate([(KEY, 70), (KEY, 71), (ROTATED_KEY, 31)]):
        serve_encrypted_segment(server, index, key, iv)

    blocks, causes = read_all_blocks(f"{server.url}/index")

    assert (get_segment_indices(blocks, playlist), causes) == ([0, 1, 2, 3], [])
    assert server.requested_paths.count("/key") == 1


def test_loader_decrypts_initialization_section(server):
    tags = {0: ['#EXT-X-KEY:METHOD=AES-128,URI="key",IV=0x05', '#EXT-X-MAP:URI="init"']}
    server.routes["index"] = lambda _: render_media_playlist([0], tags=tags)
    server.routes["key"] = lambda _: KEY
    server.routes["init"] = lambda _: encrypt(b"header ", KEY, 5)
    server.routes["all0.ts"] = lambda _: encrypt(b"fragment", KEY, 5)

    (block,), _ = read_all_blocks(f"{server.url}/index")

    assert block.data == b"header fragment"


@pytest.mark.parametrize(
    ("key", "expected_cause"),
    [
        (None, "its AES-128 key cannot be downloaded: the server answered 404 Not Found"),
        (b"<html>s3cret</html>", "its AES-128 key must have 16 bytes, got 19"),
        (ROTATED_KEY, "it cannot be decrypted with its AES-128 key"),
    ],
)
def test_loader_reports_unusable_key_without_secrets(server, key, expected_cause):
    tags = {0: ['#EXT-X-KEY:METHOD=AES-128,URI="key?s3cret"']}
    server.routes["index"] = lambda _: render_media_playlist([0], tags=tags)
    server.routes["all0.ts"] = lambda _: encrypt(b"segment", KEY, 0)
    if key:
        server.routes["key"] = lambda _: key

    assert read_all_blocks(f"{server.url}/index") == ([], [f"segment 0: {expected_cause}"])


def test_loader_waits_target_duration_after_change_and_half_of_it_otherwise(server, playlist):
    clock = SimulatedClock(3)
    loads = []

    def render_with_pause(_path):
        listed_clock = SimulatedClock(6) if 6 < clock.seconds < 9 else clock
        text = render_live_playlist(listed_clock, segment_count=12, tags={10: ["#EXT-X-DISCONTINUITY"]})
        loads.append((clock.seconds, text))
        return text

    server.routes["index"] = render_with_pause

    blocks, _ = read_all_blocks(f"{server.url}/index", clock)

    assert get_segment_indices(blocks, playlist) == list(range(12))
    intervals = [later - earlier for (earlier, _), (later, _) in itertools.pairwise(loads)]
    assert intervals == [1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5, 1, 1, 1]
    assert blocks[3].delay_seconds == 0.5
