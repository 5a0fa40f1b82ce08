"""A schema registry on loopback that can be made to fail. As Confluent's does, it gives descriptors only if asked."""

import base64
import contextlib
import http.server
import io
import json
import threading
from urllib.parse import urlsplit

import fastavro

from tu_transforms.connectors.kafka.properties import read_properties
from tu_transforms.connectors.kafka.schemas.registry import Registry


class FakeRegistry(http.server.ThreadingHTTPServer):
    def __init__(self, folder, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.folder, self.schemas, self.requests = folder, [], []
        self.failure = None
        """A status and a body for every request, or "hang up"."""
        self.has_descriptors = True
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, schema, kind="AVRO", references=None):
        """Return the frame of a new schema. `references` has the frames of earlier ones, by name."""
        text = base64.b64encode(schema.SerializeToString()).decode() if kind == "PROTOBUF" else json.dumps(schema)
        named = [
            {"name": name, "subject": str(int.from_bytes(frame)), "version": 1}
            for name, frame in (references or {}).items()
        ]
        self.schemas.append({"schema": text, "references": named} | ({} if kind == "AVRO" else {"schemaType": kind}))
        return len(self.schemas).to_bytes(5)

    def config(self, *lines):
        path = self.folder / "client.properties"
        path.write_text("\n".join([f"schema.registry.url={self.url}", *lines]))
        return str(path)

    def opened(self, *lines):
        return contextlib.closing(Registry(read_properties(self.config(*lines))))

    def answer(self, path):
        url = urlsplit(path)
        parts = url.path.split("/")
        number, missing = (int(parts[3]), 40403) if parts[1] == "schemas" else (int(parts[2]), 40401)
        if not 0 < number <= len(self.schemas):
            return 404, json.dumps({"error_code": missing, "message": "Not found"})
        found = self.schemas[number - 1] | {"id": number}
        if found.get("schemaType") == "PROTOBUF" and not (self.has_descriptors and "format=serialized" in url.query):
            found["schema"] = 'syntax = "proto3";'
        return 200, json.dumps(found)


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        if (failure := self.server.failure) != "hang up":
            self.reply(*(failure or self.server.answer(self.path)))

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.reply(200, json.dumps({"access_token": "issued", "token_type": "Bearer", "expires_in": 3600}))

    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def record(name="Record", **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def avro(schema, value, named=None):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, fastavro.parse_schema(schema, named), value)
    return body.getvalue()
