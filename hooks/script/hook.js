// A Boathook script. boathook.d.ts has its types, and the functions that it can import from "boathook".

/**
 * @typedef {object} Spec The parent's spec, as `schema` in controller.yaml declares it.
 * @property {string} text
 */

/**
 * Returns every child that should exist, and the parent's status. To leave the children alone, throw an error.
 * @param {import("boathook").SyncRequest<Spec>} request
 * @returns {import("boathook").SyncReply}
 */
export function sync({ parent, children }) {
  const configMap = {
    apiVersion: "v1",
    kind: "ConfigMap",
    metadata: { name: parent.metadata.name },
    data: { text: parent.spec.text },
  };
  return { children: [configMap], status: { configMaps: Object.keys(children["ConfigMap.v1"]).length } };
}
