"""A tree with awkward names, and listings of it, for comparing an object store with a local disk."""

from facetracks.pipelines.inputs import expand_inputs
from facetracks.transforms import storage

FILE_NAMES = (
    *("top.ts", "2026.ts", "2026-old/a.ts", ".hidden.ts", ".trash/a.ts"),
    *("2026/a.ts", "2026/a.en.srt", "2026/a.d/b.ts", "2026/.a.ts", "2026/.cache/a.ts", "2026/01/02/c.ts"),
    *("x[1]/a[1].ts", "x[1]/a1.ts", "x[1]/s/é +%20&#1.ts", "x[1]/s/é +%20&#2.ts", "x1/a.ts", "q/a?b=1.ts", "q/*.ts"),
)
DIRECTORY_MARKERS = "2026/", "empty/", "2026/01", "q_$folder$"
DIRECTORIES = "", "/", "/2026", "/2026/", "/x[1]", "/.trash", "/empty"
PATTERNS = (
    *("/*", "/*/", "/**", "/**/", "/*.ts", "/2026*", "/*/*.ts", "/*/**", "/**/*.ts", "/**/.*", "/.*/*", "/[!x]*"),
    *("/2026/**/*.ts", "/2026/**", "/2026/**.ts", "/2026/*/*/?.ts", "/**/02/*", "/2026[!x]a.ts", "/x[1]/*"),
    *("/x[[]1]/a[[]*", "/x[[]1]/a[1].ts", "/q/[*].ts", "/top.ts", "/top.ts/", "/2026", "/2026/", "/missing/*"),
)
PREFIXES = "/", "/2026", "/2026/", "/2026/a", "/x[1]/a[", "/q/*", "/empty/", "/missing/"


def expand_input(name):
    selected_paths, ignored_paths = expand_inputs(name, lambda path: path.endswith(".ts"))
    return selected_paths + sorted(ignored_paths)


LISTINGS = (
    *((function, name) for function in (storage.list_files, storage.stat_files) for name in DIRECTORIES),
    *((storage.glob_files, pattern) for pattern in PATTERNS),
    *((storage.list_by_prefix, prefix) for prefix in PREFIXES),
    *((expand_input, name) for name in (*DIRECTORIES, *PATTERNS, "/x[1]/a[1].ts", "/2026/01", "/.hidden.ts")),
)


def write_tree(directory):
    """Write the tree to `directory`, and return the equivalent objects by key."""
    (directory / "empty").mkdir()
    for name in FILE_NAMES:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(b"data")
    return dict.fromkeys(FILE_NAMES, b"data") | dict.fromkeys(DIRECTORY_MARKERS, b"")


def list_relative_paths(function, root, argument):
    return [path.removeprefix(str(root)) for path in function(f"{root}{argument}")]
