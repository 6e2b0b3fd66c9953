"""A landing folder in a bucket that is large, or that fails. A proxy before it counts requests and refuses some."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

import lakehouse as lh
from lakehouse.readers.files.folder import Folder
from tests.support.lake import Lake, at, events, parquet


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        backend = HTTPConnection(self.server.backend)
        backend.request(self.command, self.path, headers=dict(self.headers))
        response, is_listing = backend.getresponse(), "list-type" in self.path
        is_refused = self.command == "GET" and not is_listing and self.server.refuses(self.path)
        body = b"<Error><Code>SlowDown</Code></Error>" if is_refused else response.read()
        self.server.listed += body.count(b"<Key>") * is_listing
        self.send_response_only(503 if is_refused else response.status)
        for name, value in response.getheaders():
            if not is_refused and name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", response.getheader("Content-Length", 0) if not body else len(body))
        self.end_headers()
        self.wfile.write(body)
        backend.close()

    do_HEAD = do_GET


@pytest.fixture
def proxy(s3):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.backend, server.listed, server.refuses = s3.properties["s3.endpoint"][7:], 0, lambda path: False
        server.properties = s3.properties | {"s3.endpoint": f"http://127.0.0.1:{server.server_port}"}
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_good_file_that_the_store_refuses_for_a_while_is_tried_again(s3, proxy, home, spark):
    lake = Lake(home, spark, lh.Lake(properties=proxy.properties))
    raw = events("events", reader=lh.Files("s3://lake/busy"))
    s3.put("lake/busy/1.csv.gz", gzip.compress(f"id;key;t\na;k;{at(3).isoformat()}\n".encode("utf-16")))
    s3.put("lake/busy/2.parquet", parquet(id=["b"], key=["k"], t=[at(3)]))
    for refused in (".parquet", ".gz"):
        proxy.refuses = lambda path, ending=refused: path.endswith(ending)
        with pytest.raises(lh.LakehouseError, match=r"could not be read"):
            lake.run(raw)
    proxy.refuses = lambda path: False
    s3.files.delete_file("lake/busy/2.parquet")  # This Spark has no jars for S3, so only Python can read there.
    lake.run(raw)
    assert (lake.rows(raw, "id"), lake.quarantine(raw, "origin")) == ({"a": 1}, {})


def test_a_large_folder_is_asked_only_for_its_new_names_and_a_late_one_is_found_later(s3, proxy, monkeypatch):
    def land(*names):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda name: s3.put(f"lake/large/{name}", b"x"), names))
        return set(names)

    def look():
        nonlocal folder
        folder, proxy.listed = Folder("s3://lake/large", proxy.properties, folder), 0
        return folder.names

    folder, now = None, 0
    monkeypatch.setattr("lakehouse.readers.files.bucket.monotonic", lambda: now)
    names = land("eu/_SUCCESS", *(f"{region}/{number:05}.json" for region in ("eu", "us") for number in range(600)))
    assert (look(), proxy.listed >= 1201) == (names, True)
    late = land("eu/00000-late.json")
    names |= land(*(f"eu/{number:05} +ü.json" for number in range(700, 770)), "us/00700.json", "zz/new.json")
    assert look() == names
    followed = sorted(folder.describe(names))
    assert (look(), proxy.listed <= 100) == (names, True)
    now = 2
    assert look() == names | late
    assert sorted(folder.describe(names)) == followed
