// A Boathook hook server. It needs no packages.

import { createServer } from "node:http";
import { text } from "node:stream/consumers";

/**
 * @typedef {object} SyncRequest
 * @property {{metadata: {name: string}, spec: {text: string}}} parent
 * @property {Record<string, Record<string, object>>} children
 */

/**
 * Returns every child that should exist, and the parent's status.
 * @param {SyncRequest} request
 * @returns {{children: object[], status: object}}
 */
function sync({ parent, children }) {
  const configMap = {
    apiVersion: "v1",
    kind: "ConfigMap",
    metadata: { name: parent.metadata.name },
    data: { text: parent.spec.text },
  };
  return { children: [configMap], status: { configMaps: Object.keys(children["ConfigMap.v1"]).length } };
}

createServer(async (request, response) => {
  if (request.url !== "/sync") {
    response.writeHead(404).end();
    return;
  }
  try {
    const reply = JSON.stringify(sync(JSON.parse(await text(request))));
    response.writeHead(200, { "Content-Type": "application/json" }).end(reply);
  } catch (error) {
    // Any code but 200 leaves the children alone. The detail is published, so keep secrets out of errors.
    console.error(error);
    response.writeHead(500, { "Content-Type": "application/problem+json" }).end(JSON.stringify({ detail: String(error) }));
  }
}).listen(Number(process.env.PORT ?? 8080), process.env.HOST);
