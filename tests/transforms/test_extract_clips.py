import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to

import facetracks
from facetracks import ExportOptions
from facetracks.transforms.execution.worker_pool import open_worker_pool
from facetracks.transforms.export import EXTRACTION_MODULE
from facetracks.transforms.export.corpus import Corpus
from facetracks.transforms.export.plan import ExportPlan
from facetracks.transforms.extract_clips import ExtractClips
from facetracks.transforms.tables.reader import IndexReader
from tests.support.corpora import read_clip_frames
from tests.support.synthetic_speech import write_speaker_video


def test_extract_clips_outputs_every_batch_and_records_missing_source(tmp_path):
    write_speaker_video(tmp_path / "available.mp4", 2)
    missing_path = write_speaker_video(tmp_path / "missing.mp4", 2, seed=1)
    facetracks.index(tmp_path, tmp_path / "index")
    missing_path.unlink()
    corpus = Corpus(str(tmp_path / "corpus"), ExportOptions("av-hubert", speaking_only=False))
    plan = ExportPlan.from_index(IndexReader(tmp_path / "index"), corpus)
    available_batch, missing_batch = plan.create_batches(corpus)
    options = PipelineOptions([], runner="FnApiRunner")

    with open_worker_pool(1, EXTRACTION_MODULE), beam.Pipeline(options=options) as pipeline:
        batch_names = pipeline | beam.Create([[available_batch], [missing_batch]]) | ExtractClips(processes=1)

        assert_that(batch_names, equal_to([available_batch.name, missing_batch.name]))

    (clip,) = available_batch.clips
    assert len(read_clip_frames(corpus.get_full_path(corpus.get_clip_paths(clip).video))) == clip.frame_count == 50
    assert corpus.get_batch_error(available_batch.name) is None
    assert "moved or deleted" in corpus.get_batch_error(missing_batch.name)
