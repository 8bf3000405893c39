"""Deploys a database, then a migration, then an app. The data and its password outlive the WebApp."""

import hashlib
import json
import os
import secrets
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Object = dict[str, Any]

POSTGRES = "postgres:17-alpine"
KEPT = {"boathook/deletion-policy": "Orphan"}
# Each reply has a new password, and only the first is stored.
FIRST_PASSWORD_STAYS = {"boathook/create-only": "/data/password"}
# The migration is not run again after its Job has expired, or after a restore from a backup.
RUN_ONCE = {"boathook/run-once": "true"}


def sync(request: Object) -> Object:
    """Return every child at once. Boathook works out when each is due."""
    name, spec = request["parent"]["metadata"]["name"], request["parent"]["spec"]
    db = f"{name}-db"
    # A Job cannot be edited, so another migration is another Job.
    job = f"{name}-migrate-{hashlib.sha256(spec['migration'].encode()).hexdigest()[:8]}"
    password = {"valueFrom": {"secretKeyRef": {"name": db, "key": "password"}}}
    login = [
        {"name": "PGHOST", "value": db},
        {"name": "PGUSER", "value": "postgres"},
        {"name": "PGPASSWORD", **password},
    ]

    postgres = {
        "name": "postgres",
        "image": POSTGRES,
        "env": [{"name": "POSTGRES_PASSWORD", **password}],
        "readinessProbe": {"exec": {"command": ["pg_isready", "--host", "localhost"]}},
        "volumeMounts": [{"name": "data", "mountPath": "/var/lib/postgresql/data", "subPath": "data"}],
    }
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": db}}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": spec["storage"]}}}
    # Kubernetes expands $(NAME) in a command, and turns $$ into $.
    command = ["psql", "--command", spec["migration"].replace("$", "$$")]
    psql = {"name": "psql", "image": POSTGRES, "env": login, "command": command}
    app = {"name": "app", "image": spec["image"], "env": login}
    return {
        "children": [
            child("v1/Secret", db, KEPT | FIRST_PASSWORD_STAYS, stringData={"password": secrets.token_urlsafe()}),
            child("v1/PersistentVolumeClaim", db, KEPT, spec=claim),
            child("v1/Service", db, {}, spec={"selector": {"app": db}, "ports": [{"port": 5432}]}),
            child(
                "apps/v1/StatefulSet",
                db,
                after(f"Secret/{db}", f"PersistentVolumeClaim/{db}"),
                spec=workload(db, containers=[postgres], volumes=[volume]),
            ),
            child(
                "batch/v1/Job",
                job,
                after(f"StatefulSet/{db}", f"Service/{db}") | RUN_ONCE,
                spec={
                    "ttlSecondsAfterFinished": 24 * 60 * 60,
                    "template": {"spec": {"restartPolicy": "OnFailure", "containers": [psql]}},
                },
            ),
            child("apps/v1/Deployment", name, after(f"Job/{job}"), spec=workload(name, containers=[app])),
            child(
                "v1/Service", name, {}, spec={"selector": {"app": name}, "ports": [{"port": 80, "targetPort": 8080}]}
            ),
        ]
    }


def after(*siblings: str) -> Object:
    return {"boathook/depends-on": ",".join(siblings)}


def workload(name: str, **pod: list[Object]) -> Object:
    return {
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
    }


def child(kind: str, name: str, annotations: Object, **content: Object) -> Object:
    api_version, _, kind = kind.rpartition("/")
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "annotations": annotations}, **content}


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
