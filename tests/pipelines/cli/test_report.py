"""The `report` command."""

from typer.testing import CliRunner

from facetracks.pipelines.cli.main import create_app
from tests.support.commands import run_command
from tests.support.reports import add_video


def run_report(index_directory, output_directory):
    return CliRunner().invoke(create_app(), ["report", str(index_directory), "--output", str(output_directory)])


def test_report_prints_path_of_page(tmp_path):
    add_video(tmp_path / "index", 0, "/tv/a.ts")

    result = run_report(tmp_path / "index", tmp_path / "out")

    assert (result.exit_code, result.stdout) == (0, f"Open {tmp_path / 'out/index.html'}\n")


def test_report_rejects_missing_index(tmp_path):
    result = run_report(tmp_path / "missing", tmp_path / "out")

    assert "does not exist" in result.stderr
    assert result.exit_code == 2


def test_report_names_each_source_without_a_proxy_and_writes_the_rest(tmp_path):
    add_video(tmp_path / "index", 0, str(tmp_path / "missing.ts"))

    result = run_command("report", tmp_path / "index", "--output", tmp_path / "out", "--proxies", "--workers", "1")

    assert result.stderr.startswith(f"no proxy: {tmp_path / 'missing.ts'}: the file was moved or deleted")
    assert (result.returncode, result.stdout) == (1, f"Open {tmp_path / 'out/index.html'}\n")
    assert list(tmp_path.glob("out/proxies/*")) == []
