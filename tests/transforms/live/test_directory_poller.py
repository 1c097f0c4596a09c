import os
import time

from facetracks.transforms.live import directory_poller


def test_poll_reports_file_once_if_copy_ends_during_poll(tmp_path, monkeypatch):
    poller = directory_poller.DirectoryPoller(str(tmp_path), "work", settle_seconds=0)
    find_open_files = directory_poller._find_files_open_for_writing
    reported_paths = []

    with open(tmp_path / "a.mp4", "wb", buffering=0) as file:
        file.write(b"the first half")

        def finish_copy_and_find_open_files():
            if not file.closed:
                file.write(b" and the rest")
                file.close()
            return find_open_files()

        monkeypatch.setattr(directory_poller, "_find_files_open_for_writing", finish_copy_and_find_open_files)
        for _ in range(4):
            reported_paths += poller.poll(pool=None)
            time.sleep(0.05)

    assert reported_paths == [str(tmp_path / "a.mp4")]


def test_poll_reports_link_and_target_together_when_caption_arrives(tmp_path):
    (tmp_path / "a.mp4").write_text("video")
    (tmp_path / "b.mp4").write_text("another video")
    (tmp_path / "link.mp4").symlink_to("a.mp4")
    poller = directory_poller.DirectoryPoller(str(tmp_path), "work", settle_seconds=0)

    def poll_names():
        return [os.path.relpath(path, tmp_path) for path in poller.poll(pool=None)]

    assert poll_names() == ["a.mp4", "link.mp4", "b.mp4"]
    (tmp_path / "link.srt").write_text("captions")
    poller._next_listing_at = 0
    assert poll_names() == ["a.mp4", "link.mp4"]
