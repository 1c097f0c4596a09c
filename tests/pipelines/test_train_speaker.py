"""The command that trains the speaker model."""

import numpy as np
import pytest
import torch

from facetracks.models.speaker.audio_features import SAMPLE_RATE
from facetracks.models.speaker.lip_motion import MOUTH_PATCH_SIZE
from facetracks.models.speaker.model import load_speaker_model
from facetracks.models.training.speaker import architecture, encoder_trainer, onnx_conversion
from facetracks.models.training.speaker.clips import Clip, Track
from facetracks.models.training.speaker.scenes import encode_clip, encode_scene_audio
from facetracks.pipelines import train_speaker
from facetracks.pipelines.speaker_clips import list_monologues, read_dialogues, read_tracked_clip
from tests.support.synthetic_speech import write_speaker_video
from tests.support.videos import HEIGHT, WIDTH


def create_clip(path, cache_directory=None):
    """Return one second of random patches and audio, in place of the tracked clip at `path`."""
    rng = np.random.default_rng(0)
    patches = rng.integers(0, 256, (25, MOUTH_PATCH_SIZE, MOUTH_PATCH_SIZE), np.uint8)
    track = Track(np.arange(25) / 25, patches, None, is_speaker=True)
    return Clip(path.name, path.stem, rng.integers(-999, 999, SAMPLE_RATE, np.int16), (track,), is_dialogue=False)


@pytest.fixture
def small_networks(monkeypatch):
    monkeypatch.setattr(architecture, "_WIDTH", 2)
    monkeypatch.setattr(architecture, "_AUDIO_CHANNELS", 4)
    monkeypatch.setattr(architecture, "SEQUENCE_CHANNELS", 4)
    monkeypatch.setattr(onnx_conversion, "SEQUENCE_CHANNELS", 4)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # Synchronizing threads takes longer than these operations.
    yield
    torch.set_num_threads(thread_count)


@pytest.mark.usefixtures("small_networks")
def test_command_writes_loadable_model(tmp_path, monkeypatch):
    monkeypatch.setattr(encoder_trainer, "_STAGE_LENGTHS", (1,))
    monkeypatch.setattr(train_speaker, "read_monologue", create_clip)
    for name in "abcd":
        (tmp_path / f"{name}.mp4").touch()
    paths = [f"--monologues={tmp_path}", f"--reference={tmp_path}/a.mp4", f"--work={tmp_path}/work"]

    train_speaker.main([*paths, f"--output={tmp_path}/speaker.npz", "--steps=1", "--batch-size=2"])

    model = load_speaker_model(tmp_path / "speaker.npz")
    scene = encode_clip(create_clip(tmp_path), model.encoders)
    (prediction,) = model.predict(scene.mouths, encode_scene_audio(scene, model.encoders))
    assert np.isfinite(prediction.speaking).all()


@pytest.mark.usefixtures("small_networks")
def test_interrupted_training_resumes_to_identical_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(encoder_trainer, "_STAGE_LENGTHS", (1, 1))

    def train_weights(checkpoint_name):
        config = encoder_trainer.TrainingConfig(step_count=2, batch_size=2)
        return encoder_trainer.train_encoders([create_clip(tmp_path)], config, tmp_path / checkpoint_name).state_dict()

    def interrupt_second_stage(message, stage, *values):
        if stage == 2:
            raise KeyboardInterrupt

    expected_weights = train_weights("uninterrupted.pt")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(encoder_trainer._logger, "info", interrupt_second_stage)
        train_weights("resumed.pt")

    assert (tmp_path / "resumed.pt").exists()
    torch.testing.assert_close(train_weights("resumed.pt"), expected_weights, rtol=0, atol=0)


def test_parts_of_one_source_video_are_in_the_same_split(tmp_path):
    for name in ("a.0", "a.1", "b.0"):
        (tmp_path / f"{name}.mp4").touch()

    training_paths, validation_paths = list_monologues(tmp_path)

    assert [path.stem for path in training_paths] == ["b.0"]
    assert [path.stem for path in validation_paths] == ["a.0", "a.1"]


def test_read_dialogues_applies_labels_and_teacher(tmp_path):
    class MockTeacher:
        def predict_logits(self, times, crops, samples):
            return np.full(len(times), crops.std() > 5, np.float32)

    path = write_speaker_video(tmp_path / "clip.mp4", 1)
    box = read_tracked_clip(path, tmp_path).faces["face"][5, :4] / [WIDTH, HEIGHT, WIDTH, HEIGHT]
    (tmp_path / "utterances.csv").write_text("video,speaker\nclip.mp4,p0\n")
    (tmp_path / "faces.csv").write_text(
        f"video,frame,x,y,w,h,person,is_speaker\nclip.mp4,5,{','.join(map(str, box))},p0,1\n"
    )

    (clip,) = read_dialogues(tmp_path, MockTeacher(), tmp_path)

    (track,) = clip.tracks
    assert (clip.speaker, track.person, track.is_speaker) == ("p0", "p0", True)
    assert track.teacher_logits.tolist() == [1] * 25
