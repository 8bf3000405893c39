/** @typedef {{image: string, replicas: number, clusters: string[]}} FleetApp */

/**
 * Returns the children of every cluster at once, also of one that is unavailable. Boathook works out when each is due.
 * @param {import("boathook").SyncRequest<FleetApp>} request
 * @returns {import("boathook").SyncReply}
 */
export function sync({ parent: { metadata: { name, namespace }, spec }, children }) {
  /** @type {(cluster: string) => boolean} */
  const hasImage = (cluster) => {
    const live = children["Deployment.apps/v1"][`${cluster}/${namespace}/${name}`];
    return live?.spec.template.spec.containers[0].image === spec.image;
  };
  return {
    children: spec.clusters.flatMap((cluster, index) => [
      deployment(name, spec, cluster, spec.clusters[index - 1]),
      service(name, cluster),
    ]),
    status: { updatedClusters: spec.clusters.filter(hasImage) },
  };
}

/**
 * The Deployment is created and updated only once the one in the previous cluster is up to date and ready.
 * @type {(name: string, spec: FleetApp, cluster: string, previous: string | undefined) => import("boathook").Desired}
 */
const deployment = (name, { image, replicas }, cluster, previous) => ({
  apiVersion: "apps/v1",
  kind: "Deployment",
  metadata: {
    name,
    annotations: {
      "boathook/cluster": cluster,
      ...(previous && { "boathook/depends-on": `Deployment/${name}@${previous}` }),
    },
  },
  spec: {
    replicas,
    selector: { matchLabels: { app: name } },
    template: { metadata: { labels: { app: name } }, spec: { containers: [{ name: "app", image }] } },
  },
});

/** @type {(name: string, cluster: string) => import("boathook").Desired} */
const service = (name, cluster) => ({
  apiVersion: "v1",
  kind: "Service",
  metadata: { name, annotations: { "boathook/cluster": cluster } },
  spec: { selector: { app: name }, ports: [{ port: 80 }] },
});
