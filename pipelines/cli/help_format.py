"""The layout of `--help`."""

import re
from typing import Any

from typer.core import TyperCommand

_TYPE_SUFFIX = re.compile(r" <.*>$")  # as in "DIR <list[str]>"
_RANGE_CONSTRAINT = re.compile(r"x>=([\d.]+)")
_DESCRIBED_DEFAULT = re.compile(r"default: \((.*?)\)(?=[;\]])")


class PlainHelpCommand(TyperCommand):
    """A command whose help shows each parameter's `metavar`, without the Python types that Typer adds."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = self._get_help_records(ctx, "argument")
        return ["[OPTIONS]", *(name for name, _ in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, parameter_type in (("Arguments", "argument"), ("Options", "option")):
            if records := self._get_help_records(ctx, parameter_type):
                with formatter.section(title):
                    formatter.write_dl(records)

    def _get_help_records(self, context: Any, parameter_type: str) -> list[tuple[str, str]]:
        records = []
        for parameter in self.get_params(context):
            if parameter.param_type_name == parameter_type and (record := parameter.get_help_record(context)):
                name = _TYPE_SUFFIX.sub("", record[0])
                if parameter_type == "argument" and not parameter.required and not name.startswith("["):
                    name = f"[{name}]"
                description = _RANGE_CONSTRAINT.sub(r"at least \1", record[1])
                records.append((name, _DESCRIBED_DEFAULT.sub(r"default: \1", description)))
        return records
