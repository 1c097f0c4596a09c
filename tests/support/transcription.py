"""Helpers that run the steps of a transcription in this process, with a stub in place of Whisper."""

from facetracks.transforms.captions.cues import Cue, Transcript
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.reader import IndexReader
from facetracks.transforms.tables.transcripts import RECOGNIZER_SOURCE
from facetracks.transforms.transcription import steps
from facetracks.transforms.transcription.commit import commit_transcripts
from facetracks.transforms.transcription.options import TranscriptionOptions
from tests.support.text_to_speech import TEST_MODEL


class StubRecognizer:
    """Returns one word for each call, and records the call's speech ranges."""

    def __init__(self):
        self.calls = []

    def transcribe_speech(self, waveform, speech_ranges, language, expected_language):
        self.calls.append(speech_ranges)
        word = Cue(0.25, 0.5, "hello")
        return [Transcript(RECOGNIZER_SOURCE, "en", (Cue(word.start, word.end, word.text, (word,), confidence=0.5),))]


def create_options(model=TEST_MODEL, language=None, visible_speech_only=False, force=False):
    return TranscriptionOptions.from_arguments(model, language, visible_speech_only, force)


def plan_chunks(index_path, **options):
    """Return the chunks of the only video in the index."""
    (video_id,) = IndexReader(index_path).videos["video_id"].to_pylist()
    return steps.plan_video(IndexDirectory(str(index_path)), video_id, create_options(**options))


def transcribe_chunks(index_path, chunks):
    return [steps.transcribe_chunk(IndexDirectory(str(index_path)), chunk, create_options(), 1) for chunk in chunks]


def transcribe_in_process(index_path, **options):
    """Transcribe the only video in the index, and return the ids that were committed."""
    results = transcribe_chunks(index_path, plan_chunks(index_path, **options))
    return commit_transcripts(IndexDirectory(str(index_path)), results)
