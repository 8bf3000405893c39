"""Serves a Greeting's message as a web page."""

import json
import os
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Object = dict[str, Any]


def sync(request: Object) -> Object:
    """Return the children that should exist, and the parent's status."""
    metadata, spec = request["parent"]["metadata"], request["parent"]["spec"]
    name = metadata["name"]
    labels = {"greeting": name}
    container = {
        "name": "web",
        "image": "busybox:1.37",
        "command": ["httpd", "-f", "-p", "8080", "-h", "/site"],
        "volumeMounts": [{"name": "site", "mountPath": "/site"}],
    }
    pod = {"containers": [container], "volumes": [{"name": "site", "configMap": {"name": name}}]}
    deployment = {
        "replicas": spec["replicas"],
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    service = {"selector": labels, "ports": [{"port": 80, "targetPort": 8080}]}

    observed = request["children"]["Deployment.apps/v1"].get(name, {})
    ready = observed.get("status", {}).get("readyReplicas", 0)
    return {
        "status": {"ready": f"{ready}/{spec['replicas']}", "url": f"http://{name}.{metadata['namespace']}/message.txt"},
        "children": [
            child("v1", "ConfigMap", name, data={"message.txt": spec["message"]}),
            child("v1", "Service", name, spec=service),
            child("apps/v1", "Deployment", name, spec=deployment),
        ],
    }


def child(api_version: str, kind: str, name: str, **content: Object) -> Object:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **content}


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
