"""Indexes for the report, its data files, and a web server for it."""

import contextlib
import functools
import http.server
import re
import threading

import pyarrow as pa

import facetracks
from facetracks.pipelines.report.data_files import DataDirectory
from facetracks.transforms.tables.identities import Identities, write_identities
from facetracks.transforms.tables.schemas import SCHEMAS, serialize_table
from tests.support.versions import SOURCE_ID, build_version, set_columns


def read_overview(report_directory):
    name = re.search(r'data-overview="(\w+)"', (report_directory / "index.html").read_text())[1]
    return DataDirectory(report_directory / "data").read_data(name)


def add_video(index_directory, number, path, cues=(), **video_columns):
    """Add a copy of the 0.4.0 fixture's video, and return its ID. A cue is (source, start time, end time, text)."""
    video_id = f"{number:016x}"
    for name, data in build_version(1).items():
        table_name = name.partition("/")[0]
        columns = {"path": path, **video_columns} if table_name == "videos" else {}
        if table_name != "captions":
            target = index_directory / name.replace(SOURCE_ID, video_id)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(set_columns(table_name, data, video_id=video_id, **columns))
    rows = [dict(zip(("video_id", "source", "start_time", "end_time", "text"), (video_id, *cue))) for cue in cues]
    (index_directory / "captions").mkdir(exist_ok=True)
    captions = serialize_table("captions", pa.Table.from_pylist(rows, SCHEMAS["captions"]))
    (index_directory / "captions" / f"{video_id}-0000.parquet").write_bytes(captions)
    return video_id


def assign_identities(index_directory, identity_sql, names, merged_ids=None):
    """Store the identity that `identity_sql` computes from each row of `appearances`. `names` is by identity ID."""
    rows = facetracks.Index(index_directory).sql(
        f"""SELECT video_id, track_id, ({identity_sql})::INTEGER AS identity_id, false AS is_confirmed,
                   {{start_time: start_time, end_time: end_time, height: height, x: 0, y: 0}} AS anchor
            FROM appearances ORDER BY video_id, track_id"""
    )
    name_column = pa.array([names.get(identity_id) for identity_id in rows["identity_id"].to_pylist()], pa.string())
    identities = Identities(rows.append_column("name", name_column), merged_ids=merged_ids or {})
    write_identities(str(index_directory), identities)


class PlainHandler(http.server.SimpleHTTPRequestHandler):
    """Ignores range requests, as `python -m http.server` does."""

    def handle(self):
        with contextlib.suppress(ConnectionError):  # a browser cancels the requests of a player
            super().handle()

    def log_message(self, *arguments):
        pass


class RangeHandler(PlainHandler):
    def do_GET(self):
        match = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not match:
            return super().do_GET()
        with open(self.translate_path(self.path), "rb") as file:
            data = file.read()
        first, last = int(match[1]), int(match[2] or len(data) - 1)
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{last}/{len(data)}")
        self.send_header("Content-Length", last + 1 - first)
        self.end_headers()
        self.wfile.write(data[first : last + 1])


@contextlib.contextmanager
def serve_directory(directory, handler_class):
    """Serve `directory` on the loopback interface, and yield its URL."""
    handler = functools.partial(handler_class, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
