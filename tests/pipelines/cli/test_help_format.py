"""The layout of `--help`."""

import re

import pytest
from typer.testing import CliRunner

from facetracks.pipelines.cli.main import create_app


def get_help_text(command_name):
    result = CliRunner().invoke(create_app(), [command_name, "--help"], prog_name="facetracks")
    assert result.exit_code == 0
    return result.stdout


@pytest.mark.parametrize("command_name", [command.name for command in create_app().registered_commands])
def test_help_shows_no_python_types(command_name):
    assert not re.findall(r"<(?:str|int|float|list|bool|path).*?>|x>=|[{}]|\[default: \(", get_help_text(command_name))


def test_usage_line_shows_metavars():
    assert get_help_text("query").startswith("Usage: facetracks query [OPTIONS] DIR [SQL]\n")
    assert get_help_text("export").startswith("Usage: facetracks export [OPTIONS] DIR\n")
