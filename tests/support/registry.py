"""A stand-in for the part of a Schema Registry's REST API that readers use, on loopback."""

import base64
import io
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

import fastavro

SCHEMA_ID = 7
SCHEMA_GUID = uuid.UUID(int=7)


class Registry(ThreadingHTTPServer):
    """Serves one schema to `auth`. While `trouble` is a status and a body, it answers so.

    `extra` adds fields to the schema's entry, and `pages` has the answers for further paths.
    """

    def __init__(self, schema: dict | str, auth: str = "reader:s3cret", **extra: object) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.schema, self.auth = schema, auth
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.trouble: tuple[int, str] | None = None
        self.requests = 0
        entry = {"schema": schema if isinstance(schema, str) else json.dumps(schema), **extra}
        self.pages = {
            f"/schemas/ids/{SCHEMA_ID}": entry,
            f"/schemas/guids/{SCHEMA_GUID}": entry,
            "/schemas/types": ["JSON", "PROTOBUF", "AVRO"],
        }

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def encode(self, record: dict, schema_id: int | None = SCHEMA_ID) -> bytes:
        """Return the record as Avro, behind the schema's id unless that is None."""
        body = io.BytesIO()
        fastavro.schemaless_writer(body, self.schema, record)
        return (b"" if schema_id is None else b"\0" + schema_id.to_bytes(4)) + body.getvalue()

    def answer(self, path: str, authorization: str | None) -> tuple[int, str]:
        self.requests += 1
        if self.trouble:
            return self.trouble
        if authorization != f"Basic {base64.b64encode(self.auth.encode()).decode()}":
            return 401, json.dumps({"error_code": 401, "message": "Unauthorized"})
        if path in self.pages:
            return 200, json.dumps(self.pages[path])
        folder, _, name = path.rpartition("/")
        if folder == "/schemas/ids" and int(name) < 2**31:
            return 404, json.dumps({"error_code": 40403, "message": "Schema not found"})
        return 404, json.dumps({"error_code": 404, "message": "HTTP 404 Not Found"})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        status, body = self.server.answer(self.path.split("?")[0], self.headers["Authorization"])
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: object) -> None:
        pass
