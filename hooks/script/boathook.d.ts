// The types of a Boathook script, for editors and for `tsc --project jsconfig.json`. Nothing here is deployed.

/** What a script logs shows in `boathook dev` and in the inspector. */
declare const console: Record<"log" | "info" | "warn" | "error" | "debug", (...values: unknown[]) => void>;

declare module "boathook" {
  /** Encodes the UTF-8 bytes of a text, as for the `data` of a Secret. */
  export function base64Encode(text: string): string;
  /** Throws unless the decoded bytes are UTF-8. */
  export function base64Decode(encoded: string): string;
  /** The digest of the UTF-8 bytes of a text, as 64 hexadecimal digits. */
  export function sha256(text: string): string;
  /** Reads one document, as kubectl would. An empty text gives null. */
  export function parseYaml(text: string): any;
  /** Reads each document that is not empty. */
  export function parseAllYaml(text: string): any[];
  /** Keys are sorted, so equal values give equal text. */
  export function toYaml(value: unknown): string;
  /** Random letters and digits, 32 by default. Each call gives others, so use it with `boathook/create-only`. */
  export function randomToken(length?: number): string;

  export interface Metadata {
    name: string;
    namespace?: string;
    uid: string;
    generation?: number;
    deletionTimestamp?: string;
    labels?: Record<string, string>;
    annotations?: Record<string, string>;
    [field: string]: any;
  }

  /** An object as the cluster has it. */
  export interface Observed<Spec = any> {
    apiVersion: string;
    kind: string;
    metadata: Metadata;
    spec: Spec;
    status?: any;
    [field: string]: any;
  }

  /** An object as it should be. Give only the fields that matter. */
  export interface Desired {
    apiVersion: string;
    kind: string;
    metadata: {
      name?: string;
      generateName?: string;
      namespace?: string;
      labels?: Record<string, string>;
      annotations?: Record<string, string>;
      [field: string]: unknown;
    };
    [field: string]: unknown;
  }

  /**
   * By `Kind.apiVersion`, such as `Deployment.apps/v1`, and then by name. Under `version: v2` that is `namespace/name`,
   * and for a child in another cluster it is `cluster/namespace/name`.
   */
  export type ObjectMaps = Record<string, Record<string, Observed>>;

  interface Request {
    controller: Observed;
    related: ObjectMaps;
    finalizing: boolean;
    /** Only if a rule has `anyCluster`: the clusters that cannot be read. Their children are missing from this request. */
    unavailableClusters?: string[];
  }

  interface Reply {
    status?: object;
    resyncAfterSeconds?: number;
    /** For finalize: the parent may go now. */
    finalized?: boolean;
    events?: { type?: "Normal" | "Warning"; reason: string; message: string }[];
  }

  /** For sync and finalize of a CompositeController. */
  export interface SyncRequest<Spec = any> extends Request {
    parent: Observed<Spec>;
    children: ObjectMaps;
  }

  export interface SyncReply extends Reply {
    /** Every child that should exist. The others are deleted. */
    children: Desired[];
  }

  /** For sync and finalize of a DecoratorController. */
  export interface DecoratorRequest<Spec = any> extends Request {
    object: Observed<Spec>;
    attachments: ObjectMaps;
  }

  export interface DecoratorReply extends Reply {
    /** Every attachment that should exist. The others are deleted. It can be left out if no kind is declared. */
    attachments?: Desired[];
    /** Null removes a key. */
    labels?: Record<string, string | null>;
    annotations?: Record<string, string | null>;
  }

  export interface CustomizeRequest<Spec = any> {
    controller: Observed;
    parent: Observed<Spec>;
  }

  export interface CustomizeReply {
    relatedResources: {
      apiVersion: string;
      resource: string;
      namespace?: string;
      names?: string[];
      labelSelector?: object;
      namespaceSelector?: object;
    }[];
  }
}
