"""A Boathook hook server. It needs only the standard library."""

import json
import os
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Object = dict[str, Any]


def sync(request: Object) -> Object:
    """Return every child that should exist, and the parent's status."""
    parent = request["parent"]
    config_map = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": parent["metadata"]["name"]},
        "data": {"text": parent["spec"]["text"]},
    }
    return {"children": [config_map], "status": {"configMaps": len(request["children"]["ConfigMap.v1"])}}


HOOKS = {"/sync": sync}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path not in HOOKS:
            self.send_error(404)
            return
        try:
            code, reply = 200, json.dumps(HOOKS[self.path](json.loads(body)))
        except Exception as error:  # noqa: BLE001
            # Any code but 200 leaves the children alone. The detail is published, so keep secrets out of exceptions.
            traceback.print_exc()
            code, reply = 500, json.dumps({"detail": repr(error)})
        self.send_response(code)
        self.send_header("Content-Type", "application/json" if code == 200 else "application/problem+json")
        self.end_headers()
        self.wfile.write(reply.encode())

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Log errors only."""


if __name__ == "__main__":
    ThreadingHTTPServer((os.environ.get("HOST", ""), int(os.environ.get("PORT", "8080"))), Handler).serve_forever()
