import threading

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from facetracks.pipelines.runners import launcher


def test_stop_cancels_the_flink_job_after_the_job_server_has_died(monkeypatch):
    stop = threading.Event()
    canceled_jobs = set()

    def run_until_interrupted(pipeline):
        pipeline.options.view_as(StandardOptions).runner = None  # as Beam's portable runner does
        stop.set()
        raise RuntimeError("the job server has died")

    monkeypatch.setattr(beam.Pipeline, "run", run_until_interrupted)
    monkeypatch.setattr(launcher, "cancel_flink_job", lambda *arguments: canceled_jobs.add(arguments))
    options = PipelineOptions(["--runner=FlinkRunner", "--flink_master=127.0.0.1:9", "--job_name=news"])

    launcher.run_pipeline(options, beam.Impulse(), stop)

    assert canceled_jobs == {("127.0.0.1:9", "news")}
