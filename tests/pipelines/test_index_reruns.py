"""Jobs on an existing index, after its sources, settings or metadata have changed."""

import json
import os
import resource
import shutil
import signal
import threading

import av
import pytest

import facetracks
from facetracks.transforms.indexing import source_plan
from tests.support.commands import read_tables, run_command
from tests.support.corpora import SRT_TEXT
from tests.support.synthetic_speech import generate_syllables, synthesize_voice, write_video_with_audio
from tests.support.videos import render_scene


@pytest.fixture(autouse=True)
def archive(short_recordings, shared_pool, tmp_path, monkeypatch):
    """The working directory has `in/a.ts`, which is indexed in `index` with a non-default `min_face`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.ts").write_bytes(short_recordings[14])
    run_index("in", {"min_face": 0.2})


def run_index(inputs, settings=None, **options):
    return facetracks.index(inputs, "index", settings, processes=1, **options)


def get_states(summary):
    return {os.path.basename(path): state.value for path, state in summary.states.items()}


def read_setting(name):
    videos = read_tables("index")["videos"]
    return {os.path.basename(video["path"]): json.loads(video["settings"])[name] for video in videos}


def query_rows(statement):
    return [tuple(row.values()) for row in facetracks.Index("index").sql(statement).to_pylist()]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: bytes(len(data))],
    ids=["empty", "half", "zeros"],
)
def test_damaged_source_keeps_rows_and_fails(tmp_path, short_recordings, damage):
    expected = read_tables("index")
    (tmp_path / "in/a.ts").write_bytes(damage(short_recordings[14]))

    summary = run_index("in", {"min_face": 0.3})

    ((_, reason),) = summary.failed
    assert reason.endswith("its rows from an earlier run are kept")
    assert read_tables("index") == expected
    assert run_index("in", dry_run=True).remembered_settings == {"min_face": 0.2}


def test_missing_audio_track_keeps_rows_and_is_not_remembered(tmp_path):
    voice = synthesize_voice(generate_syllables(1, (0, 1)), 1)
    write_video_with_audio(tmp_path / "talk.mp4", [index / 25 for index in range(25)], [render_scene()] * 25, voice)
    run_index("talk.mp4")
    expected = read_tables("index")

    assert len(run_index("talk.mp4", {"sound_track": 9}).failed) == 1

    assert read_tables("index") == expected
    assert get_states(run_index("talk.mp4")) == {"talk.mp4": "up to date"}


def test_file_that_was_indexed_while_being_copied_keeps_id(tmp_path, short_recordings):
    data = short_recordings[18]
    (tmp_path / "b.ts").write_bytes(data[: -188 * 4])
    run_index("b.ts")
    expected_ids = query_rows("SELECT video_id FROM videos ORDER BY path")
    (tmp_path / "b.ts").write_bytes(data)

    assert list(run_index("b.ts").details.values()) == ["the file has grown"]

    assert query_rows("SELECT video_id FROM videos ORDER BY path") == expected_ids
    assert query_rows("SELECT frames FROM videos ORDER BY path") == [(18,), (14,)]


def test_half_copied_duplicate_is_merged_when_it_is_complete(tmp_path, short_recordings):
    data = short_recordings[14]
    for size in (len(data) - 188 * 4, len(data)):
        (tmp_path / "in/b.ts").write_bytes(data[:size])
        summary = run_index("in")

    assert get_states(summary) == {"a.ts": "up to date", "b.ts": "copy"}
    assert query_rows("SELECT count(*) FROM faces") == [(14,)]


def test_file_that_is_completed_and_renamed_keeps_id(tmp_path, short_recordings):
    data = short_recordings[18]
    (tmp_path / "b.part").write_bytes(data[: -188 * 4])
    run_index("b.part")
    expected_ids = query_rows("SELECT video_id FROM videos ORDER BY path")
    (tmp_path / "b.part").unlink()
    (tmp_path / "b.ts").write_bytes(data)

    assert list(run_index("b.ts").details.values()) == ["the file has grown"]

    assert query_rows("SELECT video_id FROM videos ORDER BY path") == expected_ids


def remux_with_title(path, title, packet_count=None):
    """Write the packets of `in/a.ts` to `path`."""
    with av.open("in/a.ts") as source, av.open(path, "w") as output:
        output.metadata["title"] = title
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in [packet for packet in source.demux() if packet.size][:packet_count]:
            packet.stream = stream
            output.mux(packet)


@pytest.mark.parametrize(
    ("packet_count", "expected_detail"), [(None, "the file was rewritten"), (9, "the file has grown")]
)
def test_file_with_a_rewritten_header_keeps_id(packet_count, expected_detail):
    remux_with_title("b.mkv", "draft", packet_count)
    run_index("b.mkv")
    expected_ids = query_rows("SELECT video_id FROM videos ORDER BY path")
    remux_with_title("b.mkv", "the evening news")

    assert list(run_index("b.mkv").details.values()) == [expected_detail]

    assert query_rows("SELECT video_id FROM videos ORDER BY path") == expected_ids


def test_untouched_copy_of_a_rewritten_file_is_counted_once():
    remux_with_title("b.mkv", "draft")
    shutil.copy("b.mkv", "c.mkv")
    run_index("b.mkv")
    remux_with_title("b.mkv", "the evening news")
    run_index("b.mkv")

    for _ in range(2):
        assert get_states(run_index(["b.mkv", "c.mkv"])) == {"b.mkv": "up to date", "c.mkv": "copy"}
    os.unlink("b.mkv")

    assert run_index("c.mkv").ok
    assert query_rows("SELECT source_size FROM videos WHERE path LIKE '%.mkv'") == [(os.path.getsize("c.mkv"),)]


def test_captions_beside_a_copy_are_read(tmp_path):
    shutil.copy("in/a.ts", "copy.ts")
    (tmp_path / "copy.srt").write_text(SRT_TEXT)

    for inputs in ("copy.ts", "in"):
        run_index(inputs)

        assert query_rows("SELECT source, count(*) FROM captions GROUP BY source") == [("copy.srt", 2)]


def test_sheet_names_the_recording_that_is_at_a_path_now(tmp_path, short_recordings):
    (tmp_path / "in/a.ts").write_bytes(short_recordings[16])
    os.utime("in/a.ts", (1e9, 1e9))
    run_index("in")
    (tmp_path / "sheet.csv").write_text("file,channel\na.ts,Two\n")

    run_index([], metadata="sheet.csv")

    assert query_rows("SELECT frames, channel FROM videos ORDER BY frames") == [(14, None), (16, "Two")]


def test_stream_url_among_the_inputs_is_redacted():
    summary = run_index("http://127.0.0.1:9/live/USER/PASSWORD/news.m3u8")

    assert len(summary.failed) == 1
    assert "PASSWORD" not in f"{summary}{read_tables('index')}"


def test_command_remembers_settings_until_they_are_reset(tmp_path, short_recordings):
    (tmp_path / "in/b.ts").write_bytes(short_recordings[16])

    result = run_command("index", "in", "--output", "index")

    assert "1 file skipped" in result.stdout
    assert "Settings remembered by the index: min_face 0.2" in result.stdout
    assert read_setting("min_face") == {"a.ts": 0.2, "b.ts": 0.2}
    assert list(run_index("in/a.ts", reset_settings=True).details.values()) == ["min_face 0.2 -> 0.07"]


def test_fast_mode_replaces_no_full_rows_but_is_replaced_by_them(tmp_path, short_recordings):
    (tmp_path / "in/b.ts").write_bytes(short_recordings[16])

    assert run_index("in", {"fast": True}).ok
    assert read_setting("fast") == {"a.ts": False, "b.ts": True}

    assert get_states(run_index("in", {"fast": False})) == {"a.ts": "up to date", "b.ts": "changed"}
    assert read_setting("fast") == {"a.ts": False, "b.ts": False}


def test_touch_updates_only_the_modification_time():
    expected = read_tables("index")
    os.utime("in/a.ts", (1e9, 1e9))

    assert get_states(run_index("in")) == {"a.ts": "touched"}

    assert read_tables("index") | {"videos": None} == expected | {"videos": None}
    assert get_states(run_index("in")) == {"a.ts": "up to date"}


def test_new_algorithm_replaces_rows_only_on_request(monkeypatch):
    assert get_states(run_index("in", upgrade=True)) == {"a.ts": "up to date"}
    assert get_states(run_index("in", force=True)) == {"a.ts": "changed"}

    monkeypatch.setattr(source_plan, "ALGORITHM_VERSION", "next")

    assert get_states(run_index("in")) == {"a.ts": "outdated"}
    assert get_states(run_index("in", upgrade=True, dry_run=True)) == {"a.ts": "changed"}


def test_second_sheet_adds_columns_without_inputs(tmp_path):
    (tmp_path / "first.csv").write_text("file,channel\na.ts,One\n")
    (tmp_path / "second.csv").write_text("file,genre\nD:\\tapes\\a.ts,News\nlost.ts,Drama\n")
    run_index("in", metadata="first.csv")

    result = run_command("index", "--output", "index", "--metadata", "second.csv")

    assert "1 metadata row matched no video\n  line 3: lost.ts\n" in result.stdout
    assert query_rows("SELECT channel, genre FROM appearances") == [("One", "News")]


def test_ambiguous_name_in_a_sheet_means_the_input(tmp_path, short_recordings):
    (tmp_path / "a.ts").write_bytes(short_recordings[16])
    (tmp_path / "sheet.csv").write_text("file,channel\na.ts,Two\n")

    run_index("a.ts", metadata="sheet.csv")

    assert query_rows("SELECT channel FROM appearances ORDER BY path") == [("Two",), (None,)]


def test_exclusion_is_remembered(tmp_path, short_recordings):
    (tmp_path / "in/take [1].ts").write_bytes(short_recordings[16])

    for exclude in ("take [1].ts", ()):
        assert get_states(run_index("in", exclude=exclude)) == {"a.ts": "up to date", "take [1].ts": "excluded"}
    assert get_states(run_index("in", {"min_face": 0.2}, reset_settings=True))["take [1].ts"] == "new"


def test_captions_beside_a_link_are_read_and_kept(tmp_path):
    (tmp_path / "link.ts").symlink_to("in/a.ts")
    (tmp_path / "link.srt").write_text(SRT_TEXT)

    for inputs in ("link.ts", "in"):
        run_index(inputs)

        assert query_rows("SELECT source, count(*) FROM captions GROUP BY source") == [("link.srt", 2)]


def test_unreadable_caption_file_is_retried(tmp_path):
    (tmp_path / "in/a.srt").symlink_to(tmp_path / "unmounted.srt")
    assert len(run_index("in").partial) == 1
    assert get_states(run_index("in", dry_run=True)) == {"a.ts": "new captions"}
    (tmp_path / "unmounted.srt").write_text(SRT_TEXT)

    assert run_index("in").ok
    assert query_rows("SELECT count(*) FROM captions") == [(2,)]


def test_write_failure_prints_one_line_and_keeps_rows():
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    expected = read_tables("index")

    result = run_command("index", "in", "--output", "index", "--force", preexec_fn=limit_file_size)

    (line,) = result.stderr.splitlines()
    assert (result.returncode, line.endswith("File too large")) == (1, True)
    assert read_tables("index") == expected


def test_rerun_on_s3_lists_tables_and_overlaps_requests(mock_s3, short_recordings):
    mock_s3.objects |= {f"in/{count}.ts": data for count, data in list(short_recordings.items())[:2]}
    arguments = "s3://news/in", "s3://news/index"
    facetracks.index(*arguments, processes=1, beam_arguments=mock_s3.arguments)
    del mock_s3.objects[min(key for key in mock_s3.objects if key.startswith("index/shots/"))]
    mock_s3.requests.clear()
    barrier = threading.Barrier(2, timeout=10)

    def wait_for_other_source(method, key):
        if method == "HEAD" and key.endswith(".ts") and len(barrier_calls) < 2:
            barrier_calls.append(key)
            barrier.wait()

    barrier_calls = []
    mock_s3.on_request = wait_for_other_source

    summary = facetracks.index(*arguments, beam_arguments=mock_s3.arguments, dry_run=True)

    assert sorted(state.value for state in summary.states.values()) == ["unfinished", "up to date"]
    assert (len(barrier_calls), barrier.broken) == (2, False)
    assert not [key for _, key in mock_s3.requests if key.startswith("index/faces/")]
