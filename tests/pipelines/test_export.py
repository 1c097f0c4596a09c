"""Whole exports, read back as each training tool reads them."""

import csv
import io
import re
import shutil
import subprocess
import time
from pathlib import Path

import av
import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
import sentencepiece

import facetracks
from facetracks import ExportOptions
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.export.corpus import Corpus
from facetracks.transforms.tables import partition_buffer
from tests.support.commands import COMMAND, index_in_process, run_command
from tests.support.corpora import (
    SAMPLES_PER_FRAME,
    SRT_TEXT,
    export_clips,
    read_clip_frames,
    read_clip_samples,
    write_manifests,
)
from tests.support.loaders import (
    load_auto_avsr_split,
    load_av_hubert_labels,
    load_av_hubert_manifest,
    load_syncnet_trainer_list,
    read_lines,
)
from tests.support.synthetic_speech import render_talking_frames, write_speaker_video, write_video_with_audio
from tests.support.videos import render_scene, write_video

LABEL = "bin blue at f two now"  # of `SRT_TEXT`


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    """Two speakers, one of them with subtitles; a still photo; and a person who moves the mouth in silence."""
    directory = tmp_path_factory.mktemp("sources")
    write_speaker_video(directory / "news, at 10.mp4", 4, (0.4, 3.6))
    (directory / "news, at 10.srt").write_text(SRT_TEXT)
    write_speaker_video(directory / "speech.mp4", 22, (0, 9.5), (10.5, 22), seed=1)
    write_video(directory / "photo.mp4", [render_scene(("astronaut", 240, 130, 120))] * 50)
    times = np.arange(100) / 25
    frames = render_talking_frames(times, ("admiral", 240, 125, 130, lambda time: 1 + np.sin(3 * time)))
    room_noise = np.random.default_rng(0).normal(0, 0.003, 4 * 48000).astype(np.float32)
    write_video_with_audio(directory / "listener.mp4", times, frames, room_noise)
    return directory


@pytest.fixture(scope="module")
def index_directory(source_directory):
    directory = source_directory / "index"
    assert facetracks.index(source_directory, directory, facetracks.Settings(chunk_seconds=3)).ok
    return directory


@pytest.fixture(scope="module")
def sentencepiece_path(tmp_path_factory):
    """A word-level model of the subtitles, beside a units file that lacks the word F."""
    model = io.BytesIO()
    sentences = iter(["BIN BLUE AT F TWO NOW"])
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences, model_writer=model, model_type="word", vocab_size=9, minloglevel=2
    )
    path = tmp_path_factory.mktemp("sentencepiece") / "unigram.model"
    path.write_bytes(model.getvalue())
    path.with_name("unigram_units.txt").write_text("<unk> 1\n▁AT 2\n▁BIN 3\n▁BLUE 4\n▁NOW 5\n▁TWO 6\n")
    return path


def read_corpus_files(directory):
    """Return each file's bytes by relative path. x264's output varies between runs, so an MP4 gives its frame count."""
    return {
        path.relative_to(directory): len(read_clip_frames(path)) if path.suffix == ".mp4" else path.read_bytes()
        for path in directory.glob("[!_]*/**/*.*")
    }


def test_export_writes_auto_avsr_corpus(index_directory, sentencepiece_path, tmp_path):
    arguments = "--format", "auto-avsr", "--output", tmp_path, "--name", "tv", "--sentencepiece", sentencepiece_path

    process = run_command("export", index_directory, *arguments)

    assert (process.returncode, process.stderr) == (0, "")
    assert "3 clips from 2 videos" in process.stdout
    assert "Unknown tokens: 16.7%" in process.stdout
    assert "no clip with text in val, test" in process.stdout
    ((video_path, frame_count, target),) = load_auto_avsr_split(tmp_path, "train", dataset="tv")
    assert target == "BIN BLUE AT<unk> TWO NOW"
    assert read_clip_frames(video_path).shape == (frame_count, 96, 96, 3)
    assert len(read_clip_samples(video_path.with_suffix(".wav"))) == SAMPLES_PER_FRAME * frame_count
    text_path = Path(str(video_path).replace("_video_seg", "_text_seg")).with_suffix(".txt")
    assert text_path.read_text() == "BIN BLUE AT F TWO NOW\n"
    untranscribed_rows = list(csv.reader(read_lines(tmp_path / "untranscribed/tv_val.csv")))
    assert [12 <= int(frame_count) <= 400 for _, _, frame_count, _ in untranscribed_rows] == [True, True]
    rows = pq.read_table(tmp_path / "clips").to_pylist()
    rejections = [(Path(row["path"]).name, row["reason"]) for row in rows if row["status"] == "rejected"]
    assert rejections == [("listener.mp4", "not speaking"), ("photo.mp4", "still photo")]
    first, second = (row for row in rows if row["path"].endswith("speech.mp4"))
    assert 9.3 < first["end_time"] <= second["start_time"] < 10.7, "a long track is split at its pause"
    assert cv2.imread(str(tmp_path / "contact_sheet.png")).std() > 20


def test_export_writes_av_hubert_corpus(index_directory, tmp_path):
    export_clips(index_directory, tmp_path, "av-hubert", split=(1, 0, 1))

    training_clips = load_av_hubert_manifest(tmp_path / "data/train.tsv")
    untranscribed_clips = load_av_hubert_manifest(tmp_path / "untranscribed/test.tsv")
    assert (len(training_clips), len(untranscribed_clips)) == (1, 2)
    for clip_id, video_path, audio_path, frame_count in training_clips + untranscribed_clips:
        assert (video_path, audio_path) == (f"{tmp_path}/video/{clip_id}.mp4", f"{tmp_path}/audio/{clip_id}.wav")
        assert read_clip_frames(video_path).shape == (frame_count, 96, 96, 3)
        assert len(read_clip_samples(audio_path)) == SAMPLES_PER_FRAME * frame_count
        assert frame_count <= 500
    assert load_av_hubert_labels(tmp_path, "train") == read_lines(tmp_path / "label.list") == [LABEL]
    for name in ("file.list", "nframes.video", "nframes.audio"):
        assert len(read_lines(tmp_path / name)) == 1

    model_path = tmp_path / "spm/unigram.model"
    model_bytes = model_path.read_bytes()
    export_clips(index_directory, tmp_path, "av-hubert", where="false", sentencepiece=str(model_path))
    assert model_path.read_bytes() == model_bytes, "the corpus's own model can be pinned"


def test_export_writes_lhotse_corpus(index_directory, tmp_path, monkeypatch):
    import lhotse

    (clip,) = export_clips(index_directory, tmp_path / "corpus", "lhotse", need_text=True)
    monkeypatch.chdir((tmp_path / "corpus").rename(tmp_path / "moved"))

    (cut,) = lhotse.CutSet.from_file("cuts_train.jsonl.gz")

    lhotse.validate(cut)  # read_data=True fails on every array, since it compares a tuple with a list
    (supervision,) = cut.supervisions
    assert (supervision.text, supervision.clip_id) == (LABEL, clip["clip_id"])
    np.testing.assert_array_equal(cut.load_audio()[0] * 2**15, read_clip_samples(clip["sound_file"]))
    _, video_source = cut.recording.sources
    assert read_clip_frames(video_source.source).shape == (cut.video.num_frames, cut.video.height, cut.video.width, 3)
    landmarks = cut.load_landmarks()
    assert landmarks.shape == (clip["frames"], 4, 2)
    np.testing.assert_array_equal(cut.truncate(offset=1, duration=1).load_landmarks(), landmarks[25:50])

    words = [{"start_time": 0.25, "end_time": 0.75, "text": "bin"}]
    write_manifests(Corpus(str(tmp_path), ExportOptions("lhotse")), [clip | {"words": words}])
    (cut,) = lhotse.CutSet.from_file(tmp_path / "cuts_train.jsonl.gz")
    assert [(word.symbol, word.start, word.end) for word in cut.supervisions[0].alignment["word"]] == [
        ("bin", 0.25, 0.75)
    ]


def test_export_writes_webdataset_corpus(index_directory, tmp_path):
    import webdataset

    (clip,) = export_clips(index_directory, tmp_path, "webdataset", need_text=True)

    (sample,) = webdataset.WebDataset(str(tmp_path / "shards/train-000000.tar"), shardshuffle=False).decode()

    assert (sample["txt"], sample["json"]["clip_id"]) == (LABEL, clip["clip_id"])
    for extension, column in (("mp4", "video_file"), ("wav", "sound_file")):
        assert sample[extension] == (tmp_path / clip[column]).read_bytes()
    faces = facetracks.Index(index_directory).sql(
        "SELECT avg(mouth_x), avg(mouth_y) FROM faces WHERE video_id = $video_id", video_id=clip["video_id"]
    )
    assert sample["landmarks.npy"].shape == (clip["frames"], 4, 2)
    assert sample["landmarks.npy"][:, 3].mean(axis=0) == pytest.approx(list(faces.to_pylist()[0].values()), abs=3)
    assert str(index_directory.parent) not in str(sample["json"])


def test_export_writes_syncnet_corpus(index_directory, tmp_path):
    (clip,) = export_clips(index_directory, tmp_path, "syncnet", need_text=True)

    (video_path,) = tmp_path.glob("pycrop/*/0*.avi")
    assert load_syncnet_trainer_list(tmp_path / "train.txt") == [str(video_path)]
    assert read_lines(tmp_path / "pywork" / video_path.parent.name / "clips.txt") == [video_path.name]
    assert read_lines(tmp_path / "train.list") == [f"{clip['video_file']}\t{clip['sound_file']}\t{LABEL}"]
    frames = read_clip_frames(video_path)
    assert frames.shape == (clip["frames"], 224, 224, 3)
    with av.open(str(video_path)) as container:
        embedded_samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    np.testing.assert_array_equal(embedded_samples, read_clip_samples(video_path.with_suffix(".wav")))
    (face,) = facetracks.find_faces(frames[40]).to_pylist()
    assert (face["x"] + face["w"] / 2, face["y"] + face["h"] / 2, face["h"]) == pytest.approx((112, 80, 160), abs=9)


def test_dry_run_counts_rejections_and_writes_nothing(index_directory, tmp_path):
    output = tmp_path / "corpus"

    def count_rejections(**options):
        return facetracks.export(index_directory, output, ExportOptions("syncnet", **options), dry_run=True).rejected

    assert count_rejections(min_height=500) == {"too small": 3, "still photo": 1}
    assert count_rejections(min_sharpness=9)["blurred"] == 3
    assert count_rejections(max_yaw=-1)["turned away"] == 3
    assert count_rejections(min_seconds=5)["too short"] == 3
    assert count_rejections(where="path LIKE '%speech%' AND duration > 5") == {"not matched by --where": 3}
    assert count_rejections(where="video_id IN (SELECT video_id FROM captions WHERE text ILIKE '%blue%')").total() == 3
    assert count_rejections(max_seconds=1.2)["caption too long"] == 1
    process = run_command("export", index_directory, "--format", "syncnet", "--output", output, "--dry-run")
    assert re.search(r"Would export 2 clips from 2 videos, 2[56][.\d]* s, 1 with text", process.stdout)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--where", "hieght > 3"], "hieght"),
        (["--split", "90,10"], "three numbers"),
        (["--max-seconds", 60], "max_seconds must be a range within 0.48 to 16"),
        (["--min-confidence", 90], "from 0 to 1"),
        (["--sentencepiece", __file__], "not a SentencePiece model"),
        (["--output", Path(__file__).parent], "contains other files"),
    ],
)
def test_export_reports_usage_error_in_one_line(index_directory, tmp_path, arguments, expected_message):
    output = tmp_path / "corpus"

    process = run_command("export", index_directory, "--format", "auto-avsr", "--output", output, *arguments)

    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1)
    assert expected_message in process.stderr
    assert not output.exists()


def test_export_rejects_directory_that_is_not_an_index(tmp_path):
    with pytest.raises(ValueError, match="is not an index"):
        facetracks.export(tmp_path, tmp_path / "corpus", ExportOptions("syncnet"))


def test_export_continues_after_moved_or_changed_source(source_directory, tmp_path):
    for seed, name in enumerate(("moved", "changed", "kept")):
        write_speaker_video(tmp_path / f"{name}.mp4", 3, seed=seed)
    facetracks.index(tmp_path, tmp_path / "index")
    (tmp_path / "moved.mp4").rename(tmp_path / "renamed")
    shutil.copy(source_directory / "speech.mp4", tmp_path / "changed.mp4")
    arguments = "export", tmp_path / "index", "--format", "av-hubert", "--output", tmp_path / "corpus"

    process = run_command(*arguments)

    assert process.returncode == 1
    assert "moved.mp4: the file was moved or deleted" in process.stderr
    assert "changed.mp4: the file has changed since it was indexed" in process.stderr
    assert [path.parent.name.split("-")[0] for path in tmp_path.glob("corpus/video/*/*")] == ["kept"]

    (tmp_path / "renamed").rename(tmp_path / "moved.mp4")
    assert "1 clip already in the corpus" in run_command(*arguments).stdout
    assert sum(len(load_av_hubert_manifest(path)) for path in tmp_path.glob("corpus/untranscribed/*")) == 2


def test_export_resumes_after_kill_and_deletes_stale_clips(index_directory, tmp_path):
    export_clips(index_directory, tmp_path / "expected", "auto-avsr")
    output = tmp_path / "corpus"
    arguments = "export", index_directory, "--format", "auto-avsr", "--output", output, "--workers=1"
    with subprocess.Popen([COMMAND, *arguments]) as process:
        while len(list(output.glob("*/*/*/*.mp4"))) < 2 and process.poll() is None:
            time.sleep(0.002)
        process.kill()

    export_clips(index_directory, output, "auto-avsr")
    assert read_corpus_files(output) == read_corpus_files(tmp_path / "expected")

    user_file = output / "labels/user.txt"
    user_file.write_text("not written by export")
    (clip,) = export_clips(index_directory, output, "auto-avsr", need_text=True)
    assert [path.stem for path in output.glob("facetracks/*/*/*")] == [clip["clip_id"].split("/")[1]] * 3
    assert user_file.exists()

    with pytest.raises(UsageError, match="contains a corpus for auto-avsr"):
        export_clips(index_directory, output, "syncnet")


def test_export_covers_track_that_spans_several_partitions(source_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(partition_buffer, "PARTITION_FACE_COUNT", 150)
    (track,) = index_in_process(shutil.copy(source_directory / "speech.mp4", tmp_path), chunk_seconds=3)["tracks"]
    assert len(list(tmp_path.glob("*.index/faces/*"))) > 2

    clips = export_clips(tmp_path / "speech.mp4.index", tmp_path / "corpus")

    assert 20 < track["speaking_time"] < sum(clip["frames"] for clip in clips) / 25 + 0.5 < 22.5
    for clip in clips:
        assert len(read_clip_frames(tmp_path / "corpus" / clip["video_file"])) == clip["frames"]
