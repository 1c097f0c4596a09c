import os

import av
import numpy as np
import pytest

from facetracks.transforms.execution.worker_pool import open_worker_pool
from tests.support.commands import run_command
from tests.support.synthetic_speech import (
    generate_syllables,
    render_talking_frames,
    synthesize_voice,
    write_video_with_audio,
)
from tests.support.videos import render_dissolve, render_scene, write_video

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # tests may contact only the servers that they start

pytest_plugins = ["tests.support.clusters"]


@pytest.fixture(scope="session")
def sample_video(tmp_path_factory):
    """Eight seconds: one person, a cut at frame 60 to two people, and a dissolve around frame 145 to no one."""
    one_person = [render_scene(("astronaut", 150 + index, 130, 90)) for index in range(60)]
    two_people = [
        render_scene(("admiral", 120, 120 + index / 4, 100), ("astronaut", 350, 140, 60), background="brick.png")
        for index in range(80)
    ]
    empty_scene = render_scene(background="coffee.png")
    frames = one_person + two_people + render_dissolve(two_people[-1], empty_scene, 10) + [empty_scene] * 50
    return write_video(tmp_path_factory.mktemp("clips") / "programme.mp4", frames)


@pytest.fixture(scope="session")
def sample_video_index(sample_video, tmp_path_factory):
    """The index directory of `sample_video` with default settings, and the command's `CompletedProcess`."""
    index_directory = tmp_path_factory.mktemp("index")
    result = run_command("index", sample_video, "--output", index_directory)
    assert result.returncode == 0, result.stderr
    return index_directory, result


@pytest.fixture(scope="session")
def sample_index(sample_video, tmp_path_factory):
    """An index, with metadata, of an empty file, `sample_video` as MPEG-2, and a talk show with captions.

    The show's file name has special characters. A guest speaks for four seconds, and then appears beside the host.
    The last two seconds show two photos of the host.
    """
    directory = tmp_path_factory.mktemp("show") / "it's [a=b]"
    directory.mkdir()
    speech = generate_syllables(1, (0, 4))
    times = np.arange(200) / 25

    def get_silent_opening(time):
        return 1 + np.sin(3 * time)

    frames = list(render_talking_frames(times[:100], ("admiral", 240, 95, 105, speech), bust=True))
    people = ("astronaut", 110, 130, 80, get_silent_opening), ("admiral", 340, 125, 80, get_silent_opening)
    frames += render_talking_frames(times[:50], *people, background="brick.png", bust=True)
    photos = ("astronaut", 170, 110, 70), ("astronaut", 390, 150, 70)
    frames += [render_scene(*photos, background="coffee.png", bust=True)] * 50
    video = write_video_with_audio(directory / "=a'[1] <b>&.mp4", times, frames, synthesize_voice(speech, 8))
    cues = "00:01.000 --> 00:02.000\nCafé &lt;img src=x onerror=alert(1)&gt;\n\n00:02.000 --> 00:03.000\n=1+1\n"
    video.with_suffix(".vtt").write_text(f"WEBVTT\n\n{cues}")

    with av.open(sample_video) as container:
        sample_frames = [frame.to_ndarray(format="rgb24") for frame in container.decode()]
    write_video(directory / "programme.mpg", sample_frames, "mpeg2video")
    (directory / "empty.mp4").touch()
    (directory / "m.csv").write_text(f"file,Channel\n{video.name},+One\nprogramme,007\n")
    result = run_command("index", directory, "--output", directory / "index", "--metadata", directory / "m.csv")
    assert "1 file with no row in the metadata" in result.stdout, result.stderr
    return directory / "index"


@pytest.fixture(scope="session")
def short_recordings(tmp_path_factory):
    """The bytes of three transport streams of one face, by frame count. Any first part of one is a valid video."""
    directory = tmp_path_factory.mktemp("recordings")
    frames_by_count = {count: [render_scene(("admiral", 10 * count, 130, 110))] * count for count in (14, 16, 18)}
    return {count: write_video(directory / "a.ts", frames).read_bytes() for count, frames in frames_by_count.items()}


@pytest.fixture(scope="module")
def shared_pool():
    """Keeps a worker process for all of a module's jobs that pass `processes=1`."""
    with open_worker_pool(1):
        yield


@pytest.fixture(scope="session")
def pattern_embedder(tmp_path_factory):
    from tests.support.identities import write_pattern_embedder

    return write_pattern_embedder(tmp_path_factory.mktemp("embedder") / "pattern.onnx")
