// Gives each annotated workload a PodDisruptionBudget.

import { createServer } from "node:http";
import { text } from "node:stream/consumers";

const ANNOTATION = "example.com/max-unavailable";

/**
 * @typedef {object} SyncRequest
 * @property {{kind: string, metadata: {name: string, annotations: Record<string, string>}, spec: {selector: object}}} object
 * @property {boolean} finalizing
 */

/**
 * @param {SyncRequest} request
 * @returns {{attachments: object[], finalized?: boolean}}
 */
function sync({ object, finalizing }) {
  if (finalizing) {
    return { attachments: [], finalized: true };
  }
  const limit = object.metadata.annotations[ANNOTATION].trim();
  if (!/^\d+%?$/.test(limit)) {
    throw new Error(`${ANNOTATION} must be a count or a percentage, such as 1 or 25%`);
  }
  const budget = {
    apiVersion: "policy/v1",
    kind: "PodDisruptionBudget",
    // A Deployment and a StatefulSet may share a name.
    metadata: { name: `${object.metadata.name}-${object.kind.toLowerCase()}` },
    spec: { selector: object.spec.selector, maxUnavailable: limit.endsWith("%") ? limit : Number(limit) },
  };
  return { attachments: [budget] };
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
