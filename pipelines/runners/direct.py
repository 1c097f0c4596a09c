"""Options for local runs."""

from collections.abc import Sequence


def get_direct_arguments(arguments: Sequence[str], thread_count: int) -> list[str]:
    """Select FnApiRunner's in_memory mode. DirectRunner's own choices download Prism or listen on every interface."""
    return [
        *arguments,
        "--runner=FnApiRunner",
        "--direct_running_mode=in_memory",
        f"--direct_num_workers={thread_count}",
    ]
