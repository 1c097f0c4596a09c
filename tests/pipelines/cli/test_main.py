"""Exit statuses, `--verbose` and start-up imports."""

import logging
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from facetracks.pipelines.cli.main import create_app
from facetracks.transforms.core.errors import InputError, UsageError
from tests.support.commands import run_command

COMMAND_NAMES = ["index", "watch", "transcribe", "export", "query", "report", "detect", "train", "evaluate"]


@pytest.fixture(autouse=True)
def restore_log_level():
    logger = logging.getLogger("facetracks")
    original_level = logger.level
    yield
    logger.setLevel(original_level)


@pytest.mark.parametrize(
    ("error", "expected_status", "expected_message"),
    [
        (UsageError("bad argument"), 2, "error: bad argument"),
        (InputError("damaged table"), 1, "error: damaged table"),
        (OSError("no cluster"), 1, "error: no cluster"),
        (PermissionError(13, "Permission denied", "out"), 1, "error: out: Permission denied"),
        (ValueError("a\nb"), 1, r"internal error: ValueError: a\nb (run with --verbose for the traceback)"),
        (EOFError("closed"), 1, "internal error: EOFError: closed (run with --verbose for the traceback)"),
    ],
)
def test_exception_sets_exit_status_and_prints_one_line(monkeypatch, error, expected_status, expected_message):
    def raise_error(*arguments, **keywords):
        raise error

    monkeypatch.setattr("facetracks.pipelines.report.builder.report", raise_error)

    result = CliRunner().invoke(create_app(), ["report", "index", "--output", "out"])

    assert result.exit_code == expected_status
    assert result.stderr == f"{expected_message}\n"


def test_unknown_option_exits_with_2():
    assert CliRunner().invoke(create_app(), ["report", "index", "--unknown"]).exit_code == 2


@pytest.mark.parametrize("command_name", COMMAND_NAMES)
def test_every_command_has_verbose_option(command_name):
    assert "--verbose" in CliRunner().invoke(create_app(), [command_name, "--help"]).stdout


def test_verbose_logs_traceback_and_keeps_exit_status(tmp_path):
    result = run_command("export", tmp_path, "--format", "unknown", "--output", tmp_path, "--verbose")

    assert result.returncode == 2
    assert "Traceback" in result.stderr
    assert result.stderr.splitlines()[-1].startswith("error: --format must be one of")


def test_help_imports_no_heavy_module():
    program = (
        "import sys\n"
        "from facetracks.pipelines.cli.main import create_app\n"
        "create_app()(['--help'], standalone_mode=False)\n"
        "print(*sys.modules)"
    )

    result = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True)

    assert "Usage:" in result.stdout
    assert not {"numpy", "apache_beam", "rich.progress"} & set(result.stdout.split())
