import apache_beam as beam
from apache_beam.testing.util import assert_that, equal_to

import facetracks
from tests.support.commands import read_tables
from tests.support.pipelines import SETTINGS, create_pipeline, get_counters


def test_rows_are_emitted_and_only_new_work_is_counted(sample_video, tmp_path):
    (tmp_path / "junk.mp4").write_text("junk")

    def run_job():
        with create_pipeline() as pipeline:
            paths = pipeline | beam.Create([sample_video, tmp_path / "junk.mp4"])
            rows = paths | facetracks.IndexVideos(tmp_path / "out", SETTINGS)
            assert_that(rows | beam.Map(lambda row: row["status"]), equal_to(["ok", "failed"]))
        counters = get_counters(pipeline)
        counters.pop("skin_rejected_windows", None)
        return counters

    first_counters = run_job()

    face_count = len(read_tables(tmp_path / "out")["faces"])
    assert first_counters == {"chunks": 4, "frames": 200, "faces": face_count, "failures": 1}
    assert run_job() == {"frames": 0, "faces": 0, "failures": 1}


def test_composite_consists_of_the_six_transforms(tmp_path):
    rows = create_pipeline() | beam.Create(["a.mp4"]) | facetracks.IndexVideos(tmp_path)

    composite = rows.pipeline.transforms_stack[0].parts[-1]
    assert [type(part.transform) for part in composite.parts] == [
        facetracks.DecodeFrames,
        facetracks.PrescreenSkin,
        facetracks.ScoreFaces,
        facetracks.TrackFaces,
        facetracks.SelectBestFace,
        facetracks.WriteFaceTracks,
    ]
