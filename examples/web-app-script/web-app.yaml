# Deploys a database, then a migration, then an app. The data and its password outlive the WebApp.
# This one file does what examples/web-app does, with no CRD to write and no server to deploy.
apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: web-app
spec:
  generateSelector: true
  readyCondition: true
  fieldValidation: Strict
  parentResource:
    apiVersion: webapp.example.com/v1
    resource: webapps
    schema:
      kind: WebApp
      spec:
        image: string | required=true description="It listens on port 8080, and gets PGHOST, PGUSER and PGPASSWORD."
        migration: string | required=true description="SQL that must have succeeded before the app starts or changes."
        storage: string | default=1Gi
      status: {}
  childResources:
    # These two outlive their WebApp, and the next one of its name takes them over.
    - {apiVersion: v1, resource: secrets, adoptExisting: true, updateStrategy: {method: InPlace}}
    - apiVersion: v1
      resource: persistentvolumeclaims
      adoptExisting: true
      updateStrategy: {method: OnDelete}
      # If a faulty release of the hook stops keeping the claim and then drops it, a person must approve that.
      confirmDeletion: true
      # The database's Pod waits for its volume by itself, so the StatefulSet need not wait for it.
      readyWhen: "@.status.phase != 'Lost'"
    - {apiVersion: v1, resource: services, updateStrategy: {method: InPlace}}
    - {apiVersion: apps/v1, resource: statefulsets, updateStrategy: {method: InPlace}}
    - {apiVersion: batch/v1, resource: jobs, updateStrategy: {method: OnDelete}}
    - {apiVersion: apps/v1, resource: deployments, updateStrategy: {method: InPlace}}
  hooks:
    sync:
      script:
        source: |
          import { randomToken, sha256 } from "boathook";

          /** @typedef {Record<string, string>} Annotations */

          const POSTGRES = "postgres:17-alpine";
          const KEPT = { "boathook/deletion-policy": "Orphan" };
          // Each reply has a new password, and only the first is stored.
          const FIRST_PASSWORD_STAYS = { "boathook/create-only": "/data/password" };
          // The migration is not run again after its Job has expired, or after a restore from a backup.
          const RUN_ONCE = { "boathook/run-once": "true" };

          /**
           * Returns every child at once. Boathook works out when each is due.
           * @param {import("boathook").SyncRequest<{image: string, migration: string, storage: string}>} request
           * @returns {import("boathook").SyncReply}
           */
          export function sync({ parent: { metadata: { name }, spec } }) {
            const db = `${name}-db`;
            // A Job cannot be edited, so another migration is another Job.
            const job = `${name}-migrate-${sha256(spec.migration).slice(0, 8)}`;
            const password = { valueFrom: { secretKeyRef: { name: db, key: "password" } } };
            const login = [
              { name: "PGHOST", value: db },
              { name: "PGUSER", value: "postgres" },
              { name: "PGPASSWORD", ...password },
            ];

            const postgres = {
              name: "postgres",
              image: POSTGRES,
              env: [{ name: "POSTGRES_PASSWORD", ...password }],
              readinessProbe: { exec: { command: ["pg_isready", "--host", "localhost"] } },
              volumeMounts: [{ name: "data", mountPath: "/var/lib/postgresql/data", subPath: "data" }],
            };
            const volume = { name: "data", persistentVolumeClaim: { claimName: db } };
            const claim = { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: spec.storage } } };
            // Kubernetes expands $(NAME) in a command, and turns $$ into $.
            const command = ["psql", "--command", spec.migration.split("$").join("$$")];
            const psql = { name: "psql", image: POSTGRES, env: login, command };
            const app = { name: "app", image: spec.image, env: login };
            return {
              children: [
                child("v1", "Secret", db, { ...KEPT, ...FIRST_PASSWORD_STAYS }, { stringData: { password: randomToken() } }),
                child("v1", "PersistentVolumeClaim", db, KEPT, { spec: claim }),
                child("v1", "Service", db, {}, { spec: { selector: { app: db }, ports: [{ port: 5432 }] } }),
                child("apps/v1", "StatefulSet", db, after(`Secret/${db}`, `PersistentVolumeClaim/${db}`), {
                  spec: workload(db, { containers: [postgres], volumes: [volume] }),
                }),
                child("batch/v1", "Job", job, { ...after(`StatefulSet/${db}`, `Service/${db}`), ...RUN_ONCE }, {
                  spec: {
                    ttlSecondsAfterFinished: 24 * 60 * 60,
                    template: { spec: { restartPolicy: "OnFailure", containers: [psql] } },
                  },
                }),
                child("apps/v1", "Deployment", name, after(`Job/${job}`), { spec: workload(name, { containers: [app] }) }),
                child("v1", "Service", name, {}, { spec: { selector: { app: name }, ports: [{ port: 80, targetPort: 8080 }] } }),
              ],
            };
          }

          /** @type {(...siblings: string[]) => Annotations} */
          const after = (...siblings) => ({ "boathook/depends-on": siblings.join(",") });

          /** @type {(name: string, pod: object) => object} */
          const workload = (name, pod) => ({
            selector: { matchLabels: { app: name } },
            template: { metadata: { labels: { app: name } }, spec: pod },
          });

          /** @type {(apiVersion: string, kind: string, name: string, annotations: Annotations, content: object) => import("boathook").Desired} */
          const child = (apiVersion, kind, name, annotations, content) => ({ apiVersion, kind, metadata: { name, annotations }, ...content });
