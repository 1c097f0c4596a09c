"""Best-face selection by prominence. `test_active_speaker.py` covers selection by speech."""

from tests.support.tracking import get_best_faces, index_frames
from tests.support.videos import render_scene


def test_best_face_ignores_size_jitter_and_follows_sustained_change(tmp_path):
    jittering = [(80 + 3 * (-1) ** (i // 4), 80 - 3 * (-1) ** (i // 4)) for i in range(60)]
    right_growing = [(80 - min(i, 25), 80 + min(i, 25)) for i in range(50)]
    left_growing = [(55 + min(i, 50), 105 - min(i, 50)) for i in range(80)]
    frames = [
        render_scene(("astronaut", 130, 130, left_height), ("astronaut", 350, 130, right_height))
        for left_height, right_height in jittering + right_growing + left_growing
    ]

    tables = index_frames(tmp_path, frames)

    best_track_ids = [face["track_id"] for face in get_best_faces(tables)]
    assert len(best_track_ids) == len(frames)
    assert len(set(best_track_ids[:60])) == 1
    assert best_track_ids[109] == 1
    assert best_track_ids[-1] == 0
