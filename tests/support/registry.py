"""A stand-in for a Confluent schema registry: the requests that a reader makes, over real HTTP."""

import io
import json
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import fastavro

PASSWORD = "registry-3b7d"


class Registry:
    def __init__(self, password=PASSWORD):
        self._login = f"Basic {b64encode(f'reader:{password}'.encode()).decode()}"
        self.is_away, self._replies, self._schemas, self._named = False, {}, {}, {}
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, reply = registry._answer(self.path, self.headers["Authorization"])
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://reader:{password}@127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def register(self, id_, schema, refers_to=None, subject=None):
        references = []
        if refers_to:
            fastavro.parse_schema(refers_to, self._named)
            references = [{"name": refers_to["name"], "subject": "shared/types", "version": 1}]
            self._replies["/subjects/shared%2Ftypes/versions/1"] = {"schema": json.dumps(refers_to)}
        self._schemas[id_] = fastavro.parse_schema(schema, dict(self._named))
        self._replies[f"/schemas/ids/{id_}"] = {"schema": json.dumps(schema), "references": references}
        if subject:
            self._replies[f"/schemas/ids/{id_}/versions"] = [{"subject": subject, "version": id_}]
            self._replies[f"/subjects/{subject}/versions/latest"] = self._replies[f"/schemas/ids/{id_}"]

    def serve(self, id_, text, **more):
        """Gives out a schema that no message can be written with here."""
        self._replies[f"/schemas/ids/{id_}"] = {"schema": text, **more}

    def delete_references_softly(self):
        path = "/subjects/shared%2Ftypes/versions/1"
        self._replies[f"{path}?deleted=true"] = self._replies.pop(path)

    def message(self, id_, value, claiming=None):
        fastavro.schemaless_writer(body := io.BytesIO(), self._schemas[id_], value)
        return b"\0" + (claiming or id_).to_bytes(4) + body.getvalue()

    def _answer(self, path, authorization):
        if self.is_away:
            return 404, {"message": "no such upstream"}
        if authorization != self._login:
            return 401, {"error_code": 401}
        if path in self._replies:
            return 200, self._replies[path]
        if path.startswith("/subjects/"):
            return 404, {"error_code": 40402}
        return 404, {"error_code": 40403 if int(path.split("/")[3]) < 2**31 else 404}  # Its route takes a Java int.
