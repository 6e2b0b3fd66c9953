"""A proxy that makes a REST catalog behave as a company's does.

It speaks TLS and wants a client certificate and an OAuth token that soon expires. It vends the storage's key, lets
nobody create a namespace, asks for `snapshot-loading-mode=refs`, and fails or hangs when it is told to.
"""

import base64
import json
import secrets
import ssl
import subprocess
import time
from collections import Counter
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs

from pyiceberg.catalog.rest import RestCatalog as Client

from tests.services.servers import Server

CLIENT_ID, CLIENT_SECRET = "pipeline", "oauth-secret-91f3ab"
_TOKEN_SECONDS = 20


class Gate(Server):
    def __init__(self, catalog, storage):
        self.backend, self.storage = catalog.uri.removeprefix("http://"), storage.properties
        self.tokens, self.seen = {}, Counter()
        self.fault = lambda method, client: None
        """Gives None, a status, "hang", or "lose" for an answer of 504 after the request was carried out."""

    def launch(self):
        self.certificate, self.key = str(self.folder / "cert.pem"), str(self.folder / "key.pem")
        subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject]
        subprocess.run([*command, "-out", self.certificate, "-keyout", self.key], check=True, capture_output=True)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.certificate, self.key)
        tls.load_verify_locations(self.certificate)
        tls.verify_mode = ssl.CERT_REQUIRED
        self._servers = catalog, provider = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
        catalog.socket = tls.wrap_socket(catalog.socket, server_side=True, do_handshake_on_connect=False)
        self.uri = f"https://127.0.0.1:{catalog.server_port}"
        self.token_url = f"http://127.0.0.1:{provider.server_port}/token"
        for server in self._servers:
            server.gate, server.handle_error = self, lambda *_: None
            Thread(target=server.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()
        super().__exit__()

    def fail_some(self, rng, of_reads, of_changes):
        faults = [429, 503, 504, "lose"] * 4 + ["hang"]
        self.fault = lambda method, client: (
            rng.choice(faults) if rng.random() < (of_reads if method == "GET" else of_changes) else None
        )

    def be_away(self, seconds):
        usual, self.fault = self.fault, lambda method, client: "hang"
        time.sleep(seconds)
        self.fault = usual

    def calm(self):
        self.fault = lambda method, client: None

    def direct(self):
        """A client of the catalog behind it, which may do all."""
        return Client("direct", uri=f"http://{self.backend}", **self.storage)

    def yaml(self):
        return f"""
catalog:
  lake:
    uri: {self.uri}
    rest.client.socket-timeout-ms: 8000
    ssl:
      cabundle: {self.certificate}
      client:
        cert: {self.certificate}
        key: {self.key}
    auth:
      type: oauth2
      oauth2:
        client_id: {CLIENT_ID}
        client_secret: {CLIENT_SECRET}
        token_url: {self.token_url}
        refresh_margin: 5
"""


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def _handle(self):
        gate, body = self.server.gate, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        client = "python" if self.headers["User-Agent"].lower().startswith("py") else "java"
        kind, _, credentials = self.headers.get("Authorization", "").partition(" ")
        if self.path == "/token":
            return self._give_token(gate, client, parse_qs(body.decode()), kind, credentials)
        if gate.tokens.get(credentials, 0) < time.time():
            return self._refuse(401)
        if self.command == "POST" and self.path.endswith("/namespaces"):
            return self._refuse(403)
        if fault := gate.fault(self.command, client):
            gate.seen[client, fault] += 1
        if fault == "hang":
            time.sleep(10)
        if fault and fault != "lose":
            return self._refuse(504 if fault == "hang" else fault)
        status, answer = self._forward(gate, body)
        return self._refuse(504) if fault else self._answer(status, answer)

    do_GET = do_POST = do_HEAD = do_DELETE = _handle

    def _give_token(self, gate, client, form, kind, credentials):
        given = form.get("client_id", []) + form.get("client_secret", [])
        given = base64.b64decode(credentials).decode().split(":") if kind == "Basic" else given
        if (form["grant_type"], given) != (["client_credentials"], [CLIENT_ID, CLIENT_SECRET]):
            return self._answer(400, {"error": "invalid_client"})
        gate.tokens[token := secrets.token_hex(16)] = time.time() + _TOKEN_SECONDS + 5
        gate.seen[client, "token"] += 1
        return self._answer(200, {"access_token": token, "token_type": "bearer", "expires_in": _TOKEN_SECONDS})

    def _forward(self, gate, body):
        backend = HTTPConnection(gate.backend)
        backend.request(self.command, self.path, body, {"Content-Type": "application/json"})
        response = backend.getresponse()
        answer = json.loads(response.read() or "null")
        backend.close()
        if answer and "overrides" in answer:
            answer["overrides"]["snapshot-loading-mode"] = "refs"
        if answer and "metadata" in answer and "vended" in self.headers.get("X-Iceberg-Access-Delegation", ""):
            answer["config"] = gate.storage | {"client.region": "us-east-1", "s3.path-style-access": "true"}
        return response.status, answer

    def _refuse(self, status):
        self._answer(status, {"error": {"message": "The gate says no.", "type": "GateException", "code": status}})

    def _answer(self, status, answer):
        body = b"" if answer is None or self.command == "HEAD" else json.dumps(answer).encode()
        with suppress(OSError):  # The client has given up.
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
