// The script of the `scripted` workload. It returns the same children and status as hook.rs.

/**
 * @param {import("boathook").SyncRequest<{value: number}>} request
 * @returns {import("boathook").SyncReply}
 */
export function sync({ parent, children }) {
  const { name } = parent.metadata;
  const metadata = { name };
  const labels = { app: name };
  const container = {
    name: "web",
    image: "example.com/web:1",
    ports: [{ containerPort: 8080 }],
    envFrom: [{ configMapRef: { name } }],
    resources: { requests: { cpu: "100m", memory: "64Mi" } },
  };
  const template = { metadata: { labels }, spec: { containers: [container] } };
  const ports = [{ port: 80, targetPort: 8080 }];
  return {
    status: { children: Object.values(children).flatMap(Object.keys).length },
    children: [
      { apiVersion: "apps/v1", kind: "Deployment", metadata, spec: { replicas: 2, selector: { matchLabels: labels }, template } },
      { apiVersion: "v1", kind: "Service", metadata, spec: { clusterIP: "None", selector: labels, ports } },
      { apiVersion: "v1", kind: "ConfigMap", metadata, data: { value: String(parent.spec.value) } },
    ],
  };
}
