"""Separation of inputs from Beam options."""

import subprocess
import sys

import pytest

from facetracks.pipelines.cli.beam_arguments import split_beam_arguments
from facetracks.transforms.core.errors import UsageError


@pytest.mark.parametrize(
    ("arguments", "expected_inputs", "expected_options"),
    [
        ("a.mp4 a.mp4", "a.mp4 a.mp4", ""),
        ("a.mp4 --streaming a.mp4", "a.mp4 a.mp4", "--streaming"),
        ("news --job_name news", "news", "--job_name news"),
        ("--job_name news news", "news", "--job_name news"),
        ("--job_name news --streaming news", "news", "--job_name news --streaming"),
        ("--job_name b --runner=DirectRunner a b", "a b", "--job_name b --runner=DirectRunner"),
        ("--java_only=1 a --runner FlinkRunner b", "a b", "--java_only=1 --runner FlinkRunner"),
        ("a --dask_npartitions 4 4", "a 4", "--dask_npartitions 4"),
    ],
)
def test_split_keeps_every_argument_in_order(arguments, expected_inputs, expected_options):
    result = split_beam_arguments(arguments.split())

    assert result.inputs == expected_inputs.split()
    assert result.beam_arguments == expected_options.split()


@pytest.mark.parametrize(
    ("options", "expected_count"),
    [
        ("--direct_num_workers 3", 3),
        ("--direct_num_workers=0", None),
        ("--direct_num_workers -1", None),
        ("--streaming", None),
    ],
)
def test_split_reads_direct_num_workers(options, expected_count):
    assert split_beam_arguments([*options.split(), "a.mp4"]) == (["a.mp4"], options.split(), expected_count)


def test_split_treats_existing_file_with_leading_dash_as_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "-a.mp4").touch()

    assert split_beam_arguments(["-a.mp4", "--streaming"]).inputs == ["./-a.mp4"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("a --min_face=0.1", "has the option --min_face$"),
        ("a --streaming -x", "has the option -x$"),
        ("a --runner=FlinkRunner --java_only 1", "has the option --java_only$"),
        ("a --direct_num_workers many", "--direct_num_workers: invalid int value"),
        ("a --job_name", "--job_name: expected one argument"),
    ],
)
def test_split_rejects_unknown_or_invalid_option(arguments, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        split_beam_arguments(arguments.split())


def test_split_without_options_does_not_import_beam():
    program = (
        "import sys\n"
        "from facetracks.pipelines.cli.beam_arguments import split_beam_arguments\n"
        "split_beam_arguments(['a.mp4'])\n"
        "assert 'apache_beam' not in sys.modules"
    )

    subprocess.run([sys.executable, "-c", program], check=True)
