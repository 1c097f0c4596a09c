"""Audio-video synchronization and deinterlacing of extracted clips."""

import cv2
import numpy as np
import pytest

import facetracks
from facetracks import ExportOptions
from tests.support.commands import index_in_process
from tests.support.corpora import (
    CLIP_FRAME_RATE,
    CLIP_SAMPLE_RATE,
    SAMPLES_PER_FRAME,
    export_clips,
    read_clip_frames,
    read_clip_samples,
)
from tests.support.synthetic_speech import render_talking_frames, write_speaker_video, write_video_with_audio
from tests.support.videos import render_scene, write_video

SOURCE_SAMPLE_RATE = 48000
NTSC_TIMES = np.arange(190) * 1001 / 30000
VARIABLE_TIMES = np.cumsum([0] + [0.05] * 40 + [0.1] * 20 + [1 / 30] * 72)
PTS_WRAP_SECONDS = 2**33 / 90000
TS_PACKET_SIZE = 188
TS_TABLE_PIDS = (0, 17, 4096)  # PAT, SDT and PMT
TS_NULL_PACKET = b"\x47\x1f\xff\x10" + bytes(184)


def write_sync_video(path, times, **encoding):
    """Write a face whose mouth flashes white, with an audio click, at the first frame of each second."""
    scene = render_scene(("admiral", 240, 125, 130))
    flash = cv2.circle(scene.copy(), (240, 158), 7, (255, 255, 255), cv2.FILLED)
    frames = [scene] * len(times)
    samples = np.zeros(round(times[-1] * SOURCE_SAMPLE_RATE), np.float32)
    for index in np.searchsorted(times, np.arange(1, times[-1] - 0.3)):
        frames[index] = frames[index + 1] = flash
        first_sample = round(times[index] * SOURCE_SAMPLE_RATE)
        samples[first_sample : first_sample + 96] = 0.8
    for index, time in enumerate(times):  # move the jaw, or the track is rejected as a still photo
        jaw = cv2.resize(frames[index][140:200], None, fx=1, fy=1.06 + 0.06 * np.sin(5 * time))[:60]
        frames[index] = np.vstack([frames[index][:140], jaw, frames[index][200:]])
    return write_video_with_audio(path, times, frames, samples, **encoding)


def measure_flash_and_click_times(video_path, directory, **options):
    """Index and export `video_path` in `directory`, and return the times of the flashes and clicks in its clips."""
    assert facetracks.index(video_path, directory / "index", facetracks.Settings(chunk_seconds=2)).ok
    corpus = directory / "corpus"
    flash_times = []
    click_times = []
    for clip in export_clips(directory / "index", corpus, speaking_only=False, **options):
        mouths = read_clip_frames(corpus / clip["video_file"])[:, 24:72, 24:72]
        samples = read_clip_samples(corpus / clip["sound_file"])
        assert len(samples) == SAMPLES_PER_FRAME * len(mouths)
        is_flash = (mouths.min(axis=3) > 230).sum(axis=(1, 2)) > 60
        flash_onsets = np.flatnonzero(np.diff(is_flash.astype(int)) > 0) + 1
        loud_indices = np.flatnonzero(samples > 0.4 * samples.max())
        click_onsets = loud_indices[np.diff(loud_indices, prepend=-9999) > 1000]
        flash_times.extend(clip["start_time"] + flash_onsets / CLIP_FRAME_RATE)
        click_times.extend(clip["start_time"] + click_onsets / CLIP_SAMPLE_RATE)
    return np.array(flash_times), np.array(click_times)


@pytest.mark.parametrize(
    ("file_name", "times", "encoding"),
    [
        ("ntsc.mp4", NTSC_TIMES, {"rate": 30}),
        ("late.mkv", NTSC_TIMES, {"rate": 30, "delay": 0.3, "drop": 60, "sound_codec": "ac3"}),
        ("late.ts", NTSC_TIMES, {"rate": 30, "delay": 0.3, "drop": 60, "start": 1000}),
        ("wrap.ts", np.arange(160) / 25, {"start": PTS_WRAP_SECONDS - 4}),
        ("variable.mkv", VARIABLE_TIMES, {"sound_codec": "flac"}),
        ("fifty.mov", np.arange(320) / 50, {"rate": 50, "sound_codec": "pcm_s16le"}),
    ],
)
def test_extraction_synchronizes_audio_within_half_a_frame(tmp_path, file_name, times, encoding):
    video_path = write_sync_video(tmp_path / file_name, times, **encoding)

    flash_times, click_times = measure_flash_and_click_times(video_path, tmp_path, max_seconds=4)

    assert len(flash_times) == len(click_times) >= 5
    assert np.abs(flash_times - click_times).max() <= 0.0205


def test_extraction_synchronizes_audio_after_discontinuity_and_layout_change(tmp_path):
    times = np.arange(90) / 25
    first = write_sync_video(tmp_path / "a.ts", times, layout="5.1", audio_codec="ac3", start=10.5)
    second = write_sync_video(tmp_path / "b.ts", times, layout="stereo", audio_codec="ac3", start=10)
    video_path = tmp_path / "concatenated.ts"
    video_path.write_bytes(first.read_bytes() + second.read_bytes())

    flash_times, click_times = measure_flash_and_click_times(video_path, tmp_path)

    expected_times = [1, 2, 3, 4.6, 5.6, 6.6]
    np.testing.assert_allclose(flash_times, expected_times, atol=0.01)
    np.testing.assert_allclose(click_times, expected_times, atol=0.01)


def test_extraction_corrects_offset_and_reports_missing_audio_track(tmp_path):
    write_speaker_video(tmp_path / "in_sync.mp4", 6, (1, 5))
    write_speaker_video(tmp_path / "late.mp4", 6, (1, 5), shift=0.3)
    index_directory = tmp_path / "index"
    facetracks.index(tmp_path, index_directory)

    def measure_speech_onsets(output, **options):
        onsets = []
        for clip in export_clips(index_directory, output, **options):
            first_loud_sample = (read_clip_samples(output / clip["sound_file"]) > 1000).argmax()
            onsets.append(clip["start_time"] + first_loud_sample / CLIP_SAMPLE_RATE)
        return onsets

    corrected_onsets = measure_speech_onsets(tmp_path / "corrected")
    uncorrected_onsets = measure_speech_onsets(tmp_path / "uncorrected", correct_offset=False)
    result = facetracks.export(index_directory, tmp_path / "second_track", ExportOptions("syncnet", sound_track=2))

    assert np.diff(corrected_onsets) == pytest.approx(0, abs=0.02)
    assert np.diff(uncorrected_onsets) == pytest.approx(0.3, abs=0.01)
    assert [reason.split(",")[0] for _, reason in result.failed] == ["it has no audio track 2"] * 2


def test_extraction_deinterlaces_flagged_frames(tmp_path):
    person = "admiral", 160, 125, 130, lambda time: 1 - np.cos(4 * time)
    fields = list(render_talking_frames(np.arange(80) / 50, person))
    fields = [np.roll(field, 3 * index, axis=1) for index, field in enumerate(fields)]
    frames = fields[::2]
    for frame, second_field in zip(frames, fields[1::2]):
        frame[1::2] = second_field[1::2]

    combing = {}
    for name, codec_options in {"flagged": {"flags": "+ildct+ilme"}, "unflagged": {}}.items():
        video_path = write_video(tmp_path / f"{name}.ts", frames, "mpeg2video", codec_options | {"b": "20M"})
        facetracks.index(video_path, tmp_path / f"{name}_index")
        corpus = tmp_path / f"{name}_corpus"
        (clip,) = export_clips(tmp_path / f"{name}_index", corpus, "syncnet", speaking_only=False)
        gray_frames = read_clip_frames(corpus / clip["video_file"]).mean(axis=3)
        assert len(gray_frames) == 40
        combing[name] = np.abs(np.diff(gray_frames, 2, axis=1)).mean()

    assert combing["flagged"] < 0.7 * combing["unflagged"]


def test_extraction_reads_audio_when_program_tables_occur_only_at_start(tmp_path):
    path = write_speaker_video(tmp_path / "a.ts", 8)
    packets = []
    table_packet_count = 0
    for packet in np.frombuffer(path.read_bytes(), np.uint8).reshape(-1, TS_PACKET_SIZE):
        pid = (int(packet[1]) & 0x1F) << 8 | int(packet[2])
        is_table = pid in TS_TABLE_PIDS
        table_packet_count += is_table
        if not is_table or table_packet_count <= len(TS_TABLE_PIDS):
            packets.append(packet.tobytes())
        packets += [TS_NULL_PACKET] * 3  # padding moves later clips far from the tables
    path.write_bytes(b"".join(packets))
    assert index_in_process(path, chunk_seconds=2)["tracks"][0]["speaking_time"] > 7

    clips = export_clips(f"{path}.index", tmp_path / "corpus", max_seconds=2)

    assert min(read_clip_samples(tmp_path / "corpus" / clip["sound_file"]).std() for clip in clips) > 300
