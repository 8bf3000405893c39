"""Pods with stable names and volumes, which start, roll and stop one at a time."""

import json
import os
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Object = dict[str, Any]


def sync(request: Object) -> Object:
    """Serve as both the sync and the finalize hook: to finalize is to scale to zero."""
    parent, children = request["parent"], request["children"]
    pods = {ordinal_of(name): pod for name, pod in children["Pod.v1"].items()}
    wanted = 0 if request["finalizing"] else parent["spec"]["replicas"]
    started = next_size(pods, parent.get("status", {}).get("started", 0), wanted)
    # Highest first, since a rollout follows this order. No Pod comes back while the set is being deleted.
    ordinals = [ordinal for ordinal in reversed(range(started)) if ordinal in pods or not request["finalizing"]]
    # Claims outlast a scale-down and an edit. They go with the set.
    claimed = {ordinal_of(name) for name in children["PersistentVolumeClaim.v1"]}
    claimed.update(ordinals if "claim" in parent["spec"] else [])
    return {
        "children": [service(parent), *(claim(parent, n) for n in claimed), *(pod(parent, n) for n in ordinals)],
        "status": {"started": started, "ready": sum(map(is_ready, pods.values()))},
        "finalized": not pods,
    }


def next_size(pods: dict[int, Object], started: int, wanted: int) -> int:
    """Return how many Pods should exist now. `started` counts those too that are being replaced."""
    existing = max(pods, default=-1) + 1
    if existing > wanted:
        return existing - 1
    started = min(max(started, existing), wanted)
    all_ready = all(ordinal in pods and is_ready(pods[ordinal]) for ordinal in range(started))
    return min(started + all_ready, wanted)


def ordinal_of(name: str) -> int:
    return int(name.rpartition("-")[2])


def is_ready(pod: Object) -> bool:
    conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def service(parent: Object) -> Object:
    spec = {"clusterIP": "None", "selector": {"controller-uid": parent["metadata"]["uid"]}}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": parent["metadata"]["name"]}, "spec": spec}


def claim(parent: Object, ordinal: int) -> Object:
    metadata = {"name": f"data-{parent['metadata']['name']}-{ordinal}"}
    spec = parent["spec"].get("claim")
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def pod(parent: Object, ordinal: int) -> Object:
    set_name, template = parent["metadata"]["name"], parent["spec"]["template"]
    name = f"{set_name}-{ordinal}"
    spec = {**template["spec"], "hostname": name, "subdomain": set_name}
    if "claim" in parent["spec"]:
        volume = {"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}}
        spec["volumes"] = [*spec.get("volumes", []), volume]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {**template.get("metadata", {}), "name": name}, "spec": spec}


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
