"""Separation of a command's positional arguments from the options that it forwards to Beam.

Click passes both in one list, because only Beam's parser knows which of Beam's options take a value.
"""

import argparse
import os
from collections.abc import Sequence
from typing import NamedTuple

from facetracks.pipelines import runners
from facetracks.transforms.core.errors import UsageError


class SplitArguments(NamedTuple):
    inputs: list[str]
    beam_arguments: list[str]
    direct_num_workers: int | None  # None unless --direct_num_workers is positive.


def split_beam_arguments(arguments: Sequence[str]) -> SplitArguments:
    """Split `arguments` into inputs and Beam options, keeping the order of each. Import Beam only if there are options.

    Raise `UsageError` for an invalid or unknown option. A remote runner has options that Beam's Python SDK does not
    declare, so with such a runner an unknown option is accepted in the form --name=value.
    """
    arguments = [_escape_file_name(argument) for argument in arguments]
    if not any(argument.startswith("-") for argument in arguments):
        return SplitArguments(arguments, [], None)

    parser = _create_beam_parser(with_dask_options=any(argument.startswith("--dask_") for argument in arguments))
    options, _ = _parse_known_options(parser, arguments)
    inputs = []
    beam_arguments = []
    # The parser returns the values that it did not consume, but not their positions, and an input may equal an
    # option's value. Within a group that has one option, the unconsumed arguments are always the last ones.
    for group in _group_by_option(arguments):
        _, unconsumed = _parse_known_options(parser, group)
        beam_arguments += group[: len(group) - len(unconsumed)]
        for argument in unconsumed:
            if not argument.startswith("-"):
                inputs.append(argument)
            elif "=" in argument and not runners.is_local_runner_name(options.runner):
                beam_arguments.append(argument)
            else:
                raise UsageError(f"neither facetracks nor Beam has the option {argument.partition('=')[0]}")

    worker_count = options.direct_num_workers or 0
    return SplitArguments(inputs, beam_arguments, worker_count if worker_count > 0 else None)


def parse_beam_arguments(command_name: str, arguments: Sequence[str]) -> tuple[list[str], int | None]:
    """Return the Beam options and `direct_num_workers` of a command whose only input is the index directory."""
    inputs, beam_arguments, direct_num_workers = split_beam_arguments(arguments)
    if inputs:
        raise UsageError(f"{command_name} takes one index directory, got also {inputs[0]}")
    return beam_arguments, direct_num_workers


def _escape_file_name(argument: str) -> str:
    """Prefix "./" to the name of an existing file that would otherwise be parsed as an option."""
    return f"./{argument}" if argument.startswith("-") and os.path.lexists(argument) else argument


def _group_by_option(arguments: Sequence[str]) -> list[list[str]]:
    """Split `arguments` before each long option."""
    groups: list[list[str]] = []
    for argument in arguments:
        if argument.startswith("--") or not groups:
            groups.append([])
        groups[-1].append(argument)
    return groups


def _create_beam_parser(*, with_dask_options: bool) -> argparse.ArgumentParser:
    runners.import_beam()
    from apache_beam.options.pipeline_options import PipelineOptions

    if with_dask_options:
        runners.import_dask_runner()  # Beam declares these options only after the runner is imported.
    # This callback is the only public access to the parser that has all of Beam's options.
    parsers: list[argparse.ArgumentParser] = []
    PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
    (parser,) = parsers
    parser.exit_on_error = False
    parser.set_defaults(direct_num_workers=None)  # Beam's default of 1 would look like the user's choice.
    return parser


def _parse_known_options(parser: argparse.ArgumentParser, arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    try:
        return parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise UsageError(str(error)) from error
