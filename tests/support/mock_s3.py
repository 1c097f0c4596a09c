"""An in-memory S3 server on loopback, with the rules of AWS that SeaweedFS does not enforce."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote

PAGE_SIZE = 5  # small, so that listings have several pages
MODIFICATION_TIME = 1_782_907_200.0  # 2026-07-01 12:00:00 UTC


class MockS3Server(ThreadingHTTPServer):
    """Has one bucket, `news`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.objects = {}  # bytes by key
        self.denied_keys = set()
        self.listing_error = None  # (status, code). With 403, as without ListBucket, a missing key is 403 too.
        self.requests = []  # (method, key)
        self.on_request = lambda method, key: None  # may return (status, code) to fail the request
        self.options = {
            "s3_endpoint_url": f"http://127.0.0.1:{self.server_port}",
            "s3_region_name": "us-east-1",
            "s3_access_key_id": "key",
            "s3_secret_access_key": "s3cret",
        }
        self.arguments = [f"--{name}={value}" for name, value in self.options.items()]

    def handle_error(self, request, client_address):
        """Ignore clients that close a connection in the middle of a response, as a reader does to seek."""


class RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        path, _, query_string = self.path.partition("?")
        bucket, _, key = unquote(path[1:]).partition("/")
        query = dict(parse_qsl(query_string, keep_blank_values=True))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, key))
        if error := self.server.on_request(self.command, key):
            self.send_s3_error(*error)
        elif bucket != "news":
            self.send_s3_error(404, "NoSuchBucket")
        elif key in self.server.denied_keys:
            self.send_s3_error(403, "AccessDenied")
        elif not key:
            self.send_listing(query)
        elif self.command == "POST":  # multipart uploads, which AWS rejects if they have no parts
            self.send_s3_error(400, "MalformedXML")
        elif self.command == "PUT":
            self.server.objects[key] = body
            self.send_body(200)
        elif self.command == "DELETE":
            self.server.objects.pop(key, None)
            self.send_body(204)
        else:
            self.send_object(self.server.objects.get(key))

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def send_object(self, data):
        if data is None:
            is_listing_denied = self.server.listing_error == (403, "AccessDenied")
            return self.send_s3_error(*(self.server.listing_error if is_listing_denied else (404, "NoSuchKey")))
        etag = f'"{hashlib.md5(data).hexdigest()}"'
        if self.headers.get("If-Match", etag) != etag:
            return self.send_s3_error(412, "PreconditionFailed")
        headers = {"ETag": etag, "Last-Modified": "Wed, 01 Jul 2026 12:00:00 GMT"}
        if "Range" not in self.headers:
            return self.send_body(200, data, headers)
        start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        if start >= len(data):
            return self.send_s3_error(416, "InvalidRange")
        return self.send_body(206, data[start:], headers)

    def send_listing(self, query):
        if self.server.listing_error:
            return self.send_s3_error(*self.server.listing_error)
        prefix = query.get("prefix", "")
        elements = {}
        for key, data in self.server.objects.copy().items():
            if not key.startswith(prefix):
                continue
            name, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and "delimiter" in query:
                directory = f"{prefix}{name}/"
                elements[directory] = f"<CommonPrefixes><Prefix>{quote(directory)}</Prefix></CommonPrefixes>"
            else:
                fields = f"<Size>{len(data)}</Size><LastModified>2026-07-01T12:00:00.250Z</LastModified>"
                fields += f"<ETag>{hashlib.md5(data).hexdigest()}</ETag>"
                elements[key] = f"<Contents><Key>{quote(key)}</Key>{fields}</Contents>"
        keys = sorted(key for key in elements if key > unquote(query.get("continuation-token", "")))
        content = "<EncodingType>url</EncodingType>" + "".join(elements[key] for key in keys[:PAGE_SIZE])
        if len(keys) > PAGE_SIZE:
            token = quote(keys[PAGE_SIZE - 1])
            content += f"<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>"
        return self.send_body(200, f"<ListBucketResult>{content}</ListBucketResult>".encode())

    def send_s3_error(self, status, code):
        self.send_body(status, f"<Error><Code>{code}</Code><Message>two\nlines</Message></Error>".encode())

    def send_body(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def run_mock_s3():
    with MockS3Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
