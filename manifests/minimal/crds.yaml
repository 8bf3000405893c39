apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: unapproved, request not yet submitted
  name: compositecontrollers.metacontroller.k8s.io
spec:
  group: metacontroller.k8s.io
  names:
    kind: CompositeController
    listKind: CompositeControllerList
    plural: compositecontrollers
    shortNames:
    - cc
    - cctl
    singular: compositecontroller
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.parents
      name: Parents
      type: integer
    - jsonPath: .status.failing
      name: Failing
      type: integer
    - jsonPath: .status.notReady
      name: NotReady
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.message!="")].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps the children of each parent object as a hook says they should be.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: >-
              Which objects are parents, which kinds their children have, and which hooks
              decide.
            properties:
              childResources:
                description: The kinds of children that are watched, sent to the hook, updated and deleted.
                items:
                  properties:
                    adoptExisting:
                      description: Take over an existing object of a desired name, if it has no controller.
                      type: boolean
                    anyCluster:
                      description: >-
                        These may be in other clusters, by the annotation `boathook/cluster`. The kind
                        need not exist in this cluster.
                      type: boolean
                    anyNamespace:
                      description: A namespaced parent may have these in other namespaces, or at cluster scope.
                      type: boolean
                    apiVersion:
                      description: Group and version, such as `apps/v1`.
                      type: string
                    confirmDeletion:
                      description: >-
                        Never delete or recreate one of these without approval, unless its parent is
                        being deleted.
                      type: boolean
                    deletionLimitExempt:
                      description: Deletions of these neither count against `deletionLimit` nor are held by it.
                      type: boolean
                    optional:
                      description: >-
                        Run the controller also while this kind is not installed. Desired children of
                        the kind then wait.
                      type: boolean
                    readyWhen:
                      description: >-
                        An RFC 9535 filter, such as `@.status.phase == 'Bound'`. It replaces the
                        built-in rule for when these are ready.
                      type: string
                    resource:
                      description: The lower-case plural name, such as `deployments`.
                      type: string
                    updateStrategy:
                      description: What happens to a child that differs from the hook's reply.
                      properties:
                        maxUnavailable:
                          description: |-
                            How many of these a rolling update may make unavailable at once: a number, or a percentage such as `10%` of the
                            parent's children of this kind, rounded up. The default is 1.
                          x-kubernetes-int-or-string: true
                        method:
                          description: >-
                            How a differing child is updated. OnDelete leaves it alone. So does giving no
                            method, with a NotUpdated Event.
                          enum:
                          - OnDelete
                          - Recreate
                          - InPlace
                          - InPlaceOrRecreate
                          - RollingRecreate
                          - RollingInPlace
                          type: string
                        statusChecks:
                          description: >-
                            What an updated child must report before a rolling update counts it as
                            available.
                          properties:
                            conditions:
                              items:
                                description: A condition that the child's `status.conditions` must hold.
                                properties:
                                  reason:
                                    type: string
                                  status:
                                    type: string
                                  type:
                                    type: string
                                required:
                                - type
                                type: object
                              type: array
                          type: object
                      type: object
                  required:
                  - apiVersion
                  - resource
                  type: object
                type: array
              deletionLimit:
                description: |-
                  At most `count` children are deleted or recreated in any `period`, across all parents. Once a sync would pass
                  that, every deletion is held until it is approved, or the hook no longer asks for it.
                properties:
                  count:
                    description: From 0 to 5000.
                    format: int32
                    maximum: 5000
                    minimum: 0
                    type: integer
                  period:
                    description: A duration, such as `10m` or `24h`.
                    type: string
                required:
                - count
                - period
                type: object
              endpointConfigs:
                description: Connection settings by host, for webhooks that have none of their own.
                items:
                  properties:
                    authorization:
                      description: >-
                        An Authorization header of the form `<type> <value>`. Not together with
                        `basicAuth`.
                      properties:
                        secretRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            namespace:
                              type: string
                          required:
                          - key
                          - name
                          - namespace
                          type: object
                        type:
                          default: Bearer
                          type: string
                      required:
                      - secretRef
                      type: object
                    basicAuth:
                      description: HTTP Basic authentication. Not together with `authorization`.
                      properties:
                        passwordKey:
                          default: password
                          type: string
                        secretRef:
                          properties:
                            name:
                              type: string
                            namespace:
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                        usernameKey:
                          default: username
                          type: string
                      required:
                      - secretRef
                      type: object
                    caBundle:
                      description: PEM certificates to trust instead of the system's. Give exactly one source.
                      properties:
                        configMapRef:
                          properties:
                            key:
                              default: ca.crt
                              type: string
                            name:
                              type: string
                            namespace:
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                        inline:
                          type: string
                        secretRef:
                          properties:
                            key:
                              default: ca.crt
                              type: string
                            name:
                              type: string
                            namespace:
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                      type: object
                    clientTLS:
                      description: A client certificate and its key, in PEM.
                      properties:
                        certKey:
                          default: tls.crt
                          type: string
                        privateKeyKey:
                          default: tls.key
                          type: string
                        secretRef:
                          properties:
                            name:
                              type: string
                            namespace:
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                      required:
                      - secretRef
                      type: object
                    host:
                      description: "`host` or `host:port`, as in the hook's URL. Without a port it matches the scheme's default port only."
                      type: string
                  required:
                  - host
                  type: object
                type: array
              fieldValidation:
                description: |-
                  What happens to a reply with a field that its schema lacks, or with an unknown `boathook/` annotation. Under Warn,
                  the default, the parent gets an Event. Under Strict, the sync fails before any of the reply is written.
                enum:
                - Warn
                - Strict
                type: string
              generateSelector:
                description: >-
                  Select children by a `controller-uid` label that is added for you, instead of
                  by the parent's `spec.selector`.
                type: boolean
              hookRollout:
                description: |-
                  Brings a change of `hooks`, or of a script's ConfigMap, to the parents in steps. Each step must be healthy before
                  the next begins. The other parents stay with the old version.
                properties:
                  maxFailed:
                    description: So many parents may fail without stopping the rollout. The default is 0.
                    format: int32
                    minimum: 0
                    type: integer
                  onFailure:
                    description: |-
                      What follows when more than `maxFailed` parents fail. Pause, the default, leaves every parent where it is. Revert
                      returns the moved parents to the old version.
                    enum:
                    - Pause
                    - Revert
                    type: string
                  soak:
                    description: How long a step must be healthy, such as `5m`. The default is 0s.
                    pattern: ^(0|([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  steps:
                    description: Steps are cumulative. The remaining parents follow the last step.
                    items:
                      description: Give exactly one of `selector`, `percent` and `pause`.
                      properties:
                        pause:
                          description: Wait for `boathook rollout promote`.
                          type: boolean
                        percent:
                          description: Move parents until this share of all has moved, rounded up.
                          format: int32
                          maximum: 100
                          minimum: 1
                          type: integer
                        selector:
                          description: Move the parents with these labels.
                          properties:
                            matchExpressions:
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    description: In, NotIn, Exists or DoesNotExist.
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: give matchLabels or matchExpressions
                            rule: has(self.matchLabels) || has(self.matchExpressions)
                      type: object
                      x-kubernetes-validations:
                      - message: "give exactly one of selector, percent and pause: true"
                        rule: "[has(self.selector), has(self.percent), has(self.pause) && self.pause].exists_one(given, given)"
                    maxItems: 100
                    type: array
                  timeout:
                    description: >-
                      A moved parent that is not healthy after this long has failed. The default is
                      30m.
                    pattern: ^(0|([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$
                    type: string
                required:
                - steps
                type: object
              hooks:
                description: The hooks that hold the controller's logic.
                properties:
                  customize:
                    description: Names the related objects that sync and finalize are sent.
                    properties:
                      script:
                        description: |-
                          In place of `webhook`: a JavaScript module that exports a function named like the hook. Give `source` or
                          `configMapRef`.
                        properties:
                          configMapRef:
                            description: A ConfigMap that has the module. Its other keys can be imported as `./name.js`.
                            properties:
                              key:
                                description: The default is `hook.js`.
                                type: string
                              name:
                                type: string
                              namespace:
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          source:
                            description: The text of the module.
                            type: string
                          timeout:
                            description: The limit on one call, such as `200ms`. The default is 1s.
                            type: string
                        type: object
                      version:
                        default: v1
                        description: >-
                          The protocol version. In v2, every namespaced object is keyed as
                          `namespace/name`.
                        enum:
                        - v1
                        - v2
                        type: string
                      webhook:
                        description: "An HTTP endpoint: give `url`, or `service` and `path`."
                        properties:
                          authorization:
                            description: >-
                              An Authorization header of the form `<type> <value>`. Not together with
                              `basicAuth`.
                            properties:
                              secretRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - key
                                - name
                                - namespace
                                type: object
                              type:
                                default: Bearer
                                type: string
                            required:
                            - secretRef
                            type: object
                          basicAuth:
                            description: HTTP Basic authentication. Not together with `authorization`.
                            properties:
                              passwordKey:
                                default: password
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                              usernameKey:
                                default: username
                                type: string
                            required:
                            - secretRef
                            type: object
                          caBundle:
                            description: PEM certificates to trust instead of the system's. Give exactly one source.
                            properties:
                              configMapRef:
                                properties:
                                  key:
                                    default: ca.crt
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                              inline:
                                type: string
                              secretRef:
                                properties:
                                  key:
                                    default: ca.crt
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                            type: object
                          clientTLS:
                            description: A client certificate and its key, in PEM.
                            properties:
                              certKey:
                                default: tls.crt
                                type: string
                              privateKeyKey:
                                default: tls.key
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                            required:
                            - secretRef
                            type: object
                          etag:
                            description: Lets the hook answer 304 instead of repeating its last reply.
                            properties:
                              cacheCleanupSeconds:
                                description: >-
                                  Accepted for compatibility. An expired reply is dropped at its parent's next
                                  sync.
                                format: int32
                                type: integer
                              cacheTimeoutSeconds:
                                description: How long a reply is remembered. The default is for as long as its parent exists.
                                format: int32
                                type: integer
                              enabled:
                                type: boolean
                            type: object
                          path:
                            description: The path on `service`, with its leading slash.
                            type: string
                          responseUnMarshallMode:
                            description: >-
                              Whether a reply may have unknown or repeated keys. The default is loose in v1
                              and strict in v2.
                            enum:
                            - loose
                            - strict
                            type: string
                          service:
                            description: The Service in front of the hook.
                            properties:
                              name:
                                type: string
                              namespace:
                                type: string
                              port:
                                description: The default is 80, for https too.
                                format: int32
                                type: integer
                              protocol:
                                description: "`http`, the default, or `https`."
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          timeout:
                            description: >-
                              The limit on one call, from connecting to the last byte, such as `30s`. The
                              default is 10s.
                            format: duration
                            type: string
                          url:
                            description: The full URL. It overrides `service` and `path`.
                            type: string
                        type: object
                    type: object
                  finalize:
                    description: Called instead of sync while a parent is being deleted or is no longer selected.
                    properties:
                      script:
                        description: |-
                          In place of `webhook`: a JavaScript module that exports a function named like the hook. Give `source` or
                          `configMapRef`.
                        properties:
                          configMapRef:
                            description: A ConfigMap that has the module. Its other keys can be imported as `./name.js`.
                            properties:
                              key:
                                description: The default is `hook.js`.
                                type: string
                              name:
                                type: string
                              namespace:
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          source:
                            description: The text of the module.
                            type: string
                          timeout:
                            description: The limit on one call, such as `200ms`. The default is 1s.
                            type: string
                        type: object
                      version:
                        default: v1
                        description: >-
                          The protocol version. In v2, every namespaced object is keyed as
                          `namespace/name`.
                        enum:
                        - v1
                        - v2
                        type: string
                      webhook:
                        description: "An HTTP endpoint: give `url`, or `service` and `path`."
                        properties:
                          authorization:
                            description: >-
                              An Authorization header of the form `<type> <value>`. Not together with
                              `basicAuth`.
                            properties:
                              secretRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - key
                                - name
                                - namespace
                                type: object
                              type:
                                default: Bearer
                                type: string
                            required:
                            - secretRef
                            type: object
                          basicAuth:
                            description: HTTP Basic authentication. Not together with `authorization`.
                            properties:
                              passwordKey:
                                default: password
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                              usernameKey:
                                default: username
                                type: string
                            required:
                            - secretRef
                            type: object
                          caBundle:
                            description: PEM certificates to trust instead of the system's. Give exactly one source.
                            properties:
                              configMapRef:
                                properties:
                                  key:
                                    default: ca.crt
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                              inline:
                                type: string
                              secretRef:
                                properties:
                                  key:
                                    default: ca.crt
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                            type: object
                          clientTLS:
                            description: A client certificate and its key, in PEM.
                            properties:
                              certKey:
                                default: tls.crt
                                type: string
                              privateKeyKey:
                                default: tls.key
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                            required:
                            - secretRef
                            type: object
                          etag:
                            description: Lets the hook answer 304 instead of repeating its last reply.
                            properties:
                              cacheCleanupSeconds:
                                description: >-
                                  Accepted for compatibility. An expired reply is dropped at its parent's next
                                  sync.
                                format: int32
                                type: integer
                              cacheTimeoutSeconds:
                                description: How long a reply is remembered. The default is for as long as its parent exists.
                                format: int32
                                type: integer
                              enabled:
                                type: boolean
                            type: object
                          path:
                            description: The path on `service`, with its leading slash.
                            type: string
                          responseUnMarshallMode:
                            description: >-
                              Whether a reply may have unknown or repeated keys. The default is loose in v1
                              and strict in v2.
                            enum:
                            - loose
                            - strict
                            type: string
                          service:
                            description: The Service in front of the hook.
                            properties:
                              name:
                                type: string
                              namespace:
                                type: string
                              port:
                                description: The default is 80, for https too.
                                format: int32
                                type: integer
                              protocol:
                                description: "`http`, the default, or `https`."
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          timeout:
                            description: >-
                              The limit on one call, from connecting to the last byte, such as `30s`. The
                              default is 10s.
                            format: duration
                            type: string
                          url:
                            description: The full URL. It overrides `service` and `path`.
                            type: string
                        type: object
                    type: object
                  postUpdateChild:
                    description: Accepted for compatibility, and never called.
                    properties:
                      script:
                        description: |-
                          In place of `webhook`: a JavaScript module that exports a function named like the hook. Give `source` or
                          `configMapRef`.
                        properties:
                          configMapRef:
                            description: A ConfigMap that has the module. Its other keys can be imported as `./name.js`.
                            properties:
                              key:
                                description: The default is `hook.js`.
                                type: string
                              name:
                                type: string
                              namespace:
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          source:
                            description: The text of the module.
                            type: string
                          timeout:
                            description: The limit on one call, such as `200ms`. The default is 1s.
                            type: string
                        type: object
                      version:
                        default: v1
                        description: >-
                          The protocol version. In v2, every namespaced object is keyed as
                          `namespace/name`.
                        enum:
                        - v1
                        - v2
                        type: string
                      webhook:
                        description: "An HTTP endpoint: give `url`, or `service` and `path`."
                        properties:
                          authorization:
                            description: >-
                              An Authorization header of the form `<type> <value>`. Not together with
                              `basicAuth`.
                            properties:
                              secretRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - key
                                - name
                                - namespace
                                type: object
                              type:
                                default: Bearer
                                type: string
                            required:
                            - secretRef
                            type: object
                          basicAuth:
                            description: HTTP Basic authentication. Not together with `authorization`.
                            properties:
                              passwordKey:
                                default: password
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                              usernameKey:
                                default: username
                                type: string
                            required:
                            - secretRef
                            type: object
                          caBundle:
                            description: PEM certificates to trust instead of the system's. Give exactly one source.
                            properties:
                              configMapRef:
                                properties:
                                  key:
                                    default: ca.crt
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                              inline:
                                type: string
                              secretRef:
                                properties:
                                  key:
                                    default: ca.crt
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                            type: object
                          clientTLS:
                            description: A client certificate and its key, in PEM.
                            properties:
                              certKey:
                                default: tls.crt
                                type: string
                              privateKeyKey:
                                default: tls.key
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                            required:
                            - secretRef
                            type: object
                          etag:
                            description: Lets the hook answer 304 instead of repeating its last reply.
                            properties:
                              cacheCleanupSeconds:
                                description: >-
                                  Accepted for compatibility. An expired reply is dropped at its parent's next
                                  sync.
                                format: int32
                                type: integer
                              cacheTimeoutSeconds:
                                description: How long a reply is remembered. The default is for as long as its parent exists.
                                format: int32
                                type: integer
                              enabled:
                                type: boolean
                            type: object
                          path:
                            description: The path on `service`, with its leading slash.
                            type: string
                          responseUnMarshallMode:
                            description: >-
                              Whether a reply may have unknown or repeated keys. The default is loose in v1
                              and strict in v2.
                            enum:
                            - loose
                            - strict
                            type: string
                          service:
                            description: The Service in front of the hook.
                            properties:
                              name:
                                type: string
                              namespace:
                                type: string
                              port:
                                description: The default is 80, for https too.
                                format: int32
                                type: integer
                              protocol:
                                description: "`http`, the default, or `https`."
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          timeout:
                            description: >-
                              The limit on one call, from connecting to the last byte, such as `30s`. The
                              default is 10s.
                            format: duration
                            type: string
                          url:
                            description: The full URL. It overrides `service` and `path`.
                            type: string
                        type: object
                    type: object
                  preUpdateChild:
                    description: Accepted for compatibility, and never called.
                    properties:
                      script:
                        description: |-
                          In place of `webhook`: a JavaScript module that exports a function named like the hook. Give `source` or
                          `configMapRef`.
                        properties:
                          configMapRef:
                            description: A ConfigMap that has the module. Its other keys can be imported as `./name.js`.
                            properties:
                              key:
                                description: The default is `hook.js`.
                                type: string
                              name:
                                type: string
                              namespace:
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          source:
                            description: The text of the module.
                            type: string
                          timeout:
                            description: The limit on one call, such as `200ms`. The default is 1s.
                            type: string
                        type: object
                      version:
                        default: v1
                        description: >-
                          The protocol version. In v2, every namespaced object is keyed as
                          `namespace/name`.
                        enum:
                        - v1
                        - v2
                        type: string
                      webhook:
                        description: "An HTTP endpoint: give `url`, or `service` and `path`."
                        properties:
                          authorization:
                            description: >-
                              An Authorization header of the form `<type> <value>`. Not together with
                              `basicAuth`.
                            properties:
                              secretRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - key
                                - name
                                - namespace
                                type: object
                              type:
                                default: Bearer
                                type: string
                            required:
                            - secretRef
                            type: object
                          basicAuth:
                            description: HTTP Basic authentication. Not together with `authorization`.
                            properties:
                              passwordKey:
                                default: password
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                              usernameKey:
                                default: username
                                type: string
                            required:
                            - secretRef
                            type: object
                          caBundle:
                            description: PEM certificates to trust instead of the system's. Give exactly one source.
                            properties:
                              configMapRef:
                                properties:
                                  key:
                                    default: ca.crt
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                              inline:
                                type: string
                              secretRef:
                                properties:
                                  key:
                                    default: ca.crt
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                            type: object
                          clientTLS:
                            description: A client certificate and its key, in PEM.
                            properties:
                              certKey:
                                default: tls.crt
                                type: string
                              privateKeyKey:
                                default: tls.key
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                            required:
                            - secretRef
                            type: object
                          etag:
                            description: Lets the hook answer 304 instead of repeating its last reply.
                            properties:
                              cacheCleanupSeconds:
                                description: >-
                                  Accepted for compatibility. An expired reply is dropped at its parent's next
                                  sync.
                                format: int32
                                type: integer
                              cacheTimeoutSeconds:
                                description: How long a reply is remembered. The default is for as long as its parent exists.
                                format: int32
                                type: integer
                              enabled:
                                type: boolean
                            type: object
                          path:
                            description: The path on `service`, with its leading slash.
                            type: string
                          responseUnMarshallMode:
                            description: >-
                              Whether a reply may have unknown or repeated keys. The default is loose in v1
                              and strict in v2.
                            enum:
                            - loose
                            - strict
                            type: string
                          service:
                            description: The Service in front of the hook.
                            properties:
                              name:
                                type: string
                              namespace:
                                type: string
                              port:
                                description: The default is 80, for https too.
                                format: int32
                                type: integer
                              protocol:
                                description: "`http`, the default, or `https`."
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          timeout:
                            description: >-
                              The limit on one call, from connecting to the last byte, such as `30s`. The
                              default is 10s.
                            format: duration
                            type: string
                          url:
                            description: The full URL. It overrides `service` and `path`.
                            type: string
                        type: object
                    type: object
                  sync:
                    description: Answers with the desired children and status.
                    properties:
                      script:
                        description: |-
                          In place of `webhook`: a JavaScript module that exports a function named like the hook. Give `source` or
                          `configMapRef`.
                        properties:
                          configMapRef:
                            description: A ConfigMap that has the module. Its other keys can be imported as `./name.js`.
                            properties:
                              key:
                                description: The default is `hook.js`.
                                type: string
                              name:
                                type: string
                              namespace:
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          source:
                            description: The text of the module.
                            type: string
                          timeout:
                            description: The limit on one call, such as `200ms`. The default is 1s.
                            type: string
                        type: object
                      version:
                        default: v1
                        description: >-
                          The protocol version. In v2, every namespaced object is keyed as
                          `namespace/name`.
                        enum:
                        - v1
                        - v2
                        type: string
                      webhook:
                        description: "An HTTP endpoint: give `url`, or `service` and `path`."
                        properties:
                          authorization:
                            description: >-
                              An Authorization header of the form `<type> <value>`. Not together with
                              `basicAuth`.
                            properties:
                              secretRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - key
                                - name
                                - namespace
                                type: object
                              type:
                                default: Bearer
                                type: string
                            required:
                            - secretRef
                            type: object
                          basicAuth:
                            description: HTTP Basic authentication. Not together with `authorization`.
                            properties:
                              passwordKey:
                                default: password
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                              usernameKey:
                                default: username
                                type: string
                            required:
                            - secretRef
                            type: object
                          caBundle:
                            description: PEM certificates to trust instead of the system's. Give exactly one source.
                            properties:
                              configMapRef:
                                properties:
                                  key:
                                    default: ca.crt
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                              inline:
                                type: string
                              secretRef:
                                properties:
                                  key:
                                    default: ca.crt
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                            type: object
                          clientTLS:
                            description: A client certificate and its key, in PEM.
                            properties:
                              certKey:
                                default: tls.crt
                                type: string
                              privateKeyKey:
                                default: tls.key
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                            required:
                            - secretRef
                            type: object
                          etag:
                            description: Lets the hook answer 304 instead of repeating its last reply.
                            properties:
                              cacheCleanupSeconds:
                                description: >-
                                  Accepted for compatibility. An expired reply is dropped at its parent's next
                                  sync.
                                format: int32
                                type: integer
                              cacheTimeoutSeconds:
                                description: How long a reply is remembered. The default is for as long as its parent exists.
                                format: int32
                                type: integer
                              enabled:
                                type: boolean
                            type: object
                          path:
                            description: The path on `service`, with its leading slash.
                            type: string
                          responseUnMarshallMode:
                            description: >-
                              Whether a reply may have unknown or repeated keys. The default is loose in v1
                              and strict in v2.
                            enum:
                            - loose
                            - strict
                            type: string
                          service:
                            description: The Service in front of the hook.
                            properties:
                              name:
                                type: string
                              namespace:
                                type: string
                              port:
                                description: The default is 80, for https too.
                                format: int32
                                type: integer
                              protocol:
                                description: "`http`, the default, or `https`."
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          timeout:
                            description: >-
                              The limit on one call, from connecting to the last byte, such as `30s`. The
                              default is 10s.
                            format: duration
                            type: string
                          url:
                            description: The full URL. It overrides `service` and `path`.
                            type: string
                        type: object
                    type: object
                type: object
              parentResource:
                description: The resource whose objects are parents. It needs a status subresource.
                properties:
                  apiVersion:
                    description: Group and version, such as `apps/v1`.
                    type: string
                  ignoreStatusChanges:
                    description: Do not sync when only the parent's status changed.
                    type: boolean
                  labelSelector:
                    description: Only objects with these labels are parents.
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              description: In, NotIn, Exists or DoesNotExist.
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                  resource:
                    description: The lower-case plural name, such as `deployments`.
                    type: string
                  revisionHistory:
                    description: What a rolling update remembers of the parent.
                    properties:
                      fieldPaths:
                        description: >-
                          Dotted paths whose changes roll out gradually; other changes reach all children
                          at once. The default is `spec`.
                        items:
                          type: string
                        type: array
                    type: object
                  schema:
                    description: >-
                      The parents' schema, in the SimpleSchema syntax. Boathook creates the CRD from
                      it, and never deletes that.
                    properties:
                      additionalPrinterColumns:
                        description: The columns of `kubectl get`, as in a CRD.
                        items:
                          properties:
                            description:
                              type: string
                            format:
                              type: string
                            jsonPath:
                              description: Such as `.status.replicas`.
                              type: string
                            name:
                              type: string
                            priority:
                              description: A column with a priority above 0 shows only with `-o wide`.
                              format: int32
                              type: integer
                            type:
                              enum:
                              - string
                              - integer
                              - number
                              - boolean
                              - date
                              type: string
                          required:
                          - jsonPath
                          - name
                          - type
                          type: object
                        type: array
                      kind:
                        description: Such as `WebApp`.
                        type: string
                      scope:
                        description: Whether parents are in a namespace. The default is Namespaced.
                        enum:
                        - Namespaced
                        - Cluster
                        type: string
                      spec:
                        description: "The fields of a parent's spec, such as `replicas: integer | default=1`."
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      status:
                        description: >-
                          The fields of the status that the hook returns. Without it, the status may have
                          any fields.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      types:
                        description: Named types that fields can use.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    required:
                    - kind
                    type: object
                required:
                - apiVersion
                - resource
                type: object
              readyCondition:
                description: >-
                  Keep a `Ready` condition on the parent, which holds while all its children are
                  up to date and ready.
                type: boolean
              resyncPeriodSeconds:
                description: Sync every parent this often, even if nothing changed. Values below 1 mean 1.
                format: int32
                type: integer
            required:
            - parentResource
            type: object
          status:
            description: How the controller is doing.
            properties:
              conditions:
                description: |-
                  `Ready`, `Degraded` for failing parents, `DeletionsHeld` beside `heldDeletions`, and `Progressing` beside
                  `rollout`.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              failing:
                description: How many of them fail to sync or to settle.
                format: int64
                minimum: 0
                type: integer
              heldDeletions:
                description: >-
                  How many deletions wait for approval. Only a controller with `deletionLimit` or
                  `confirmDeletion` has it.
                format: int64
                minimum: 0
                type: integer
              lastGoodSpec:
                description: |-
                  The last spec that ran, as JSON. Only a controller with `parentResource.schema` has it. It runs instead of a spec
                  whose schema is refused.
                type: string
              notReady:
                description: How many of them are not ready. Only a controller with `readyCondition` has it.
                format: int64
                minimum: 0
                type: integer
              observedGeneration:
                description: The `metadata.generation` that this status is about.
                format: int64
                type: integer
              parents:
                description: How many parents it syncs. 0 while it does not run.
                format: int64
                minimum: 0
                type: integer
              rollout:
                description: The latest rollout of the hooks. Only a controller with `hookRollout` has it.
                properties:
                  failed:
                    description: How many of the moved parents were not healthy in time.
                    format: int64
                    minimum: 0
                    type: integer
                  healthy:
                    description: How many of the moved parents are healthy.
                    format: int64
                    minimum: 0
                    type: integer
                  id:
                    description: >-
                      Names this rollout. As the value of the annotation `boathook/rollout-abort`, it
                      aborts the rollout.
                    type: string
                  ignored:
                    description: >-
                      How many of the moved parents neither block nor fail a step, since they are
                      paused or were unhealthy before.
                    format: int64
                    minimum: 0
                    type: integer
                  ignoredParents:
                    description: Up to 20 of the ignored parents, each with the cause.
                    items:
                      type: string
                    type: array
                  moved:
                    description: How many of them the new version serves.
                    format: int64
                    minimum: 0
                    type: integer
                  parents:
                    description: How many parents there are, without those that are being deleted.
                    format: int64
                    minimum: 0
                    type: integer
                  phase:
                    type: string
                  promoteWith:
                    description: |-
                      While the rollout is paused or has failed: the value of the annotation `boathook/rollout-promote` that lets it
                      go on.
                    type: string
                  stableVersion:
                    description: The last version that reached all parents. It serves those that have not moved.
                    type: string
                  step:
                    description: The present step, counted from 1.
                    format: int64
                    minimum: 0
                    type: integer
                  steps:
                    description: >-
                      How many steps there are. The last is not in the spec, and moves the remaining
                      parents.
                    format: int64
                    minimum: 0
                    type: integer
                  unhealthyParents:
                    description: >-
                      Up to 20 of the moved parents that are not healthy, each with the cause. Those
                      that have failed come first.
                    items:
                      type: string
                    type: array
                  version:
                    description: "The version that is rolled out: a digest of the hooks and their scripts."
                    type: string
                type: object
              shards:
                additionalProperties:
                  description: What one process knows of a controller.
                  properties:
                    failing:
                      format: int64
                      minimum: 0
                      type: integer
                    heldDeletions:
                      format: int64
                      minimum: 0
                      type: integer
                    hold:
                      description: One of the held deletions.
                      type: string
                    message:
                      type: string
                    notReady:
                      format: int64
                      minimum: 0
                      type: integer
                    observedGeneration:
                      format: int64
                      type: integer
                    parents:
                      format: int64
                      minimum: 0
                      type: integer
                    problem:
                      description: What one of the failing parents says.
                      type: string
                    reason:
                      description: The reason of the `Ready` condition.
                      type: string
                  type: object
                description: Under `--sharding`, what each replica reports. The other fields sum it up.
                type: object
            type: object
        required:
        - metadata
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: unapproved, request not yet submitted
  name: decoratorcontrollers.metacontroller.k8s.io
spec:
  group: metacontroller.k8s.io
  names:
    kind: DecoratorController
    listKind: DecoratorControllerList
    plural: decoratorcontrollers
    shortNames:
    - dec
    - decorators
    singular: decoratorcontroller
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.parents
      name: Parents
      type: integer
    - jsonPath: .status.failing
      name: Failing
      type: integer
    - jsonPath: .status.notReady
      name: NotReady
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.message!="")].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Adds labels, annotations, status and attached objects to existing objects, as a
          hook says.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: >-
              Which objects are decorated, which kinds get attached to them, and which hooks
              decide.
            properties:
              attachments:
                description: >-
                  The kinds of attachments that are watched, sent to the hook, updated and
                  deleted.
                items:
                  properties:
                    adoptExisting:
                      description: Take over an existing object of a desired name, if it has no controller.
                      type: boolean
                    anyCluster:
                      description: >-
                        These may be in other clusters, by the annotation `boathook/cluster`. The kind
                        need not exist in this cluster.
                      type: boolean
                    anyNamespace:
                      description: A namespaced parent may have these in other namespaces, or at cluster scope.
                      type: boolean
                    apiVersion:
                      description: Group and version, such as `apps/v1`.
                      type: string
                    confirmDeletion:
                      description: >-
                        Never delete or recreate one of these without approval, unless its parent is
                        being deleted.
                      type: boolean
                    deletionLimitExempt:
                      description: Deletions of these neither count against `deletionLimit` nor are held by it.
                      type: boolean
                    optional:
                      description: >-
                        Run the controller also while this kind is not installed. Desired children of
                        the kind then wait.
                      type: boolean
                    readyWhen:
                      description: >-
                        An RFC 9535 filter, such as `@.status.phase == 'Bound'`. It replaces the
                        built-in rule for when these are ready.
                      type: string
                    resource:
                      description: The lower-case plural name, such as `deployments`.
                      type: string
                    updateStrategy:
                      description: What happens to an attachment that differs from the hook's reply.
                      properties:
                        method:
                          description: >-
                            How a differing child is updated. OnDelete leaves it alone. So does giving no
                            method, with a NotUpdated Event.
                          enum:
                          - OnDelete
                          - Recreate
                          - InPlace
                          - InPlaceOrRecreate
                          - RollingRecreate
                          - RollingInPlace
                          type: string
                      type: object
                  required:
                  - apiVersion
                  - resource
                  type: object
                type: array
              deletionLimit:
                description: |-
                  At most `count` children are deleted or recreated in any `period`, across all parents. Once a sync would pass
                  that, every deletion is held until it is approved, or the hook no longer asks for it.
                properties:
                  count:
                    description: From 0 to 5000.
                    format: int32
                    maximum: 5000
                    minimum: 0
                    type: integer
                  period:
                    description: A duration, such as `10m` or `24h`.
                    type: string
                required:
                - count
                - period
                type: object
              endpointConfigs:
                description: Connection settings by host, for webhooks that have none of their own.
                items:
                  properties:
                    authorization:
                      description: >-
                        An Authorization header of the form `<type> <value>`. Not together with
                        `basicAuth`.
                      properties:
                        secretRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            namespace:
                              type: string
                          required:
                          - key
                          - name
                          - namespace
                          type: object
                        type:
                          default: Bearer
                          type: string
                      required:
                      - secretRef
                      type: object
                    basicAuth:
                      description: HTTP Basic authentication. Not together with `authorization`.
                      properties:
                        passwordKey:
                          default: password
                          type: string
                        secretRef:
                          properties:
                            name:
                              type: string
                            namespace:
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                        usernameKey:
                          default: username
                          type: string
                      required:
                      - secretRef
                      type: object
                    caBundle:
                      description: PEM certificates to trust instead of the system's. Give exactly one source.
                      properties:
                        configMapRef:
                          properties:
                            key:
                              default: ca.crt
                              type: string
                            name:
                              type: string
                            namespace:
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                        inline:
                          type: string
                        secretRef:
                          properties:
                            key:
                              default: ca.crt
                              type: string
                            name:
                              type: string
                            namespace:
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                      type: object
                    clientTLS:
                      description: A client certificate and its key, in PEM.
                      properties:
                        certKey:
                          default: tls.crt
                          type: string
                        privateKeyKey:
                          default: tls.key
                          type: string
                        secretRef:
                          properties:
                            name:
                              type: string
                            namespace:
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                      required:
                      - secretRef
                      type: object
                    host:
                      description: "`host` or `host:port`, as in the hook's URL. Without a port it matches the scheme's default port only."
                      type: string
                  required:
                  - host
                  type: object
                type: array
              fieldValidation:
                description: |-
                  What happens to a reply with a field that its schema lacks, or with an unknown `boathook/` annotation. Under Warn,
                  the default, the parent gets an Event. Under Strict, the sync fails before any of the reply is written.
                enum:
                - Warn
                - Strict
                type: string
              hookRollout:
                description: |-
                  Brings a change of `hooks`, or of a script's ConfigMap, to the parents in steps. Each step must be healthy before
                  the next begins. The other parents stay with the old version.
                properties:
                  maxFailed:
                    description: So many parents may fail without stopping the rollout. The default is 0.
                    format: int32
                    minimum: 0
                    type: integer
                  onFailure:
                    description: |-
                      What follows when more than `maxFailed` parents fail. Pause, the default, leaves every parent where it is. Revert
                      returns the moved parents to the old version.
                    enum:
                    - Pause
                    - Revert
                    type: string
                  soak:
                    description: How long a step must be healthy, such as `5m`. The default is 0s.
                    pattern: ^(0|([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  steps:
                    description: Steps are cumulative. The remaining parents follow the last step.
                    items:
                      description: Give exactly one of `selector`, `percent` and `pause`.
                      properties:
                        pause:
                          description: Wait for `boathook rollout promote`.
                          type: boolean
                        percent:
                          description: Move parents until this share of all has moved, rounded up.
                          format: int32
                          maximum: 100
                          minimum: 1
                          type: integer
                        selector:
                          description: Move the parents with these labels.
                          properties:
                            matchExpressions:
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    description: In, NotIn, Exists or DoesNotExist.
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: give matchLabels or matchExpressions
                            rule: has(self.matchLabels) || has(self.matchExpressions)
                      type: object
                      x-kubernetes-validations:
                      - message: "give exactly one of selector, percent and pause: true"
                        rule: "[has(self.selector), has(self.percent), has(self.pause) && self.pause].exists_one(given, given)"
                    maxItems: 100
                    type: array
                  timeout:
                    description: >-
                      A moved parent that is not healthy after this long has failed. The default is
                      30m.
                    pattern: ^(0|([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$
                    type: string
                required:
                - steps
                type: object
              hooks:
                description: The hooks that hold the controller's logic.
                properties:
                  customize:
                    description: Names the related objects that sync and finalize are sent.
                    properties:
                      script:
                        description: |-
                          In place of `webhook`: a JavaScript module that exports a function named like the hook. Give `source` or
                          `configMapRef`.
                        properties:
                          configMapRef:
                            description: A ConfigMap that has the module. Its other keys can be imported as `./name.js`.
                            properties:
                              key:
                                description: The default is `hook.js`.
                                type: string
                              name:
                                type: string
                              namespace:
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          source:
                            description: The text of the module.
                            type: string
                          timeout:
                            description: The limit on one call, such as `200ms`. The default is 1s.
                            type: string
                        type: object
                      version:
                        default: v1
                        description: >-
                          The protocol version. In v2, every namespaced object is keyed as
                          `namespace/name`.
                        enum:
                        - v1
                        - v2
                        type: string
                      webhook:
                        description: "An HTTP endpoint: give `url`, or `service` and `path`."
                        properties:
                          authorization:
                            description: >-
                              An Authorization header of the form `<type> <value>`. Not together with
                              `basicAuth`.
                            properties:
                              secretRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - key
                                - name
                                - namespace
                                type: object
                              type:
                                default: Bearer
                                type: string
                            required:
                            - secretRef
                            type: object
                          basicAuth:
                            description: HTTP Basic authentication. Not together with `authorization`.
                            properties:
                              passwordKey:
                                default: password
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                              usernameKey:
                                default: username
                                type: string
                            required:
                            - secretRef
                            type: object
                          caBundle:
                            description: PEM certificates to trust instead of the system's. Give exactly one source.
                            properties:
                              configMapRef:
                                properties:
                                  key:
                                    default: ca.crt
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                              inline:
                                type: string
                              secretRef:
                                properties:
                                  key:
                                    default: ca.crt
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                            type: object
                          clientTLS:
                            description: A client certificate and its key, in PEM.
                            properties:
                              certKey:
                                default: tls.crt
                                type: string
                              privateKeyKey:
                                default: tls.key
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                            required:
                            - secretRef
                            type: object
                          etag:
                            description: Lets the hook answer 304 instead of repeating its last reply.
                            properties:
                              cacheCleanupSeconds:
                                description: >-
                                  Accepted for compatibility. An expired reply is dropped at its parent's next
                                  sync.
                                format: int32
                                type: integer
                              cacheTimeoutSeconds:
                                description: How long a reply is remembered. The default is for as long as its parent exists.
                                format: int32
                                type: integer
                              enabled:
                                type: boolean
                            type: object
                          path:
                            description: The path on `service`, with its leading slash.
                            type: string
                          responseUnMarshallMode:
                            description: >-
                              Whether a reply may have unknown or repeated keys. The default is loose in v1
                              and strict in v2.
                            enum:
                            - loose
                            - strict
                            type: string
                          service:
                            description: The Service in front of the hook.
                            properties:
                              name:
                                type: string
                              namespace:
                                type: string
                              port:
                                description: The default is 80, for https too.
                                format: int32
                                type: integer
                              protocol:
                                description: "`http`, the default, or `https`."
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          timeout:
                            description: >-
                              The limit on one call, from connecting to the last byte, such as `30s`. The
                              default is 10s.
                            format: duration
                            type: string
                          url:
                            description: The full URL. It overrides `service` and `path`.
                            type: string
                        type: object
                    type: object
                  finalize:
                    description: Called instead of sync while a parent is being deleted or is no longer selected.
                    properties:
                      script:
                        description: |-
                          In place of `webhook`: a JavaScript module that exports a function named like the hook. Give `source` or
                          `configMapRef`.
                        properties:
                          configMapRef:
                            description: A ConfigMap that has the module. Its other keys can be imported as `./name.js`.
                            properties:
                              key:
                                description: The default is `hook.js`.
                                type: string
                              name:
                                type: string
                              namespace:
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          source:
                            description: The text of the module.
                            type: string
                          timeout:
                            description: The limit on one call, such as `200ms`. The default is 1s.
                            type: string
                        type: object
                      version:
                        default: v1
                        description: >-
                          The protocol version. In v2, every namespaced object is keyed as
                          `namespace/name`.
                        enum:
                        - v1
                        - v2
                        type: string
                      webhook:
                        description: "An HTTP endpoint: give `url`, or `service` and `path`."
                        properties:
                          authorization:
                            description: >-
                              An Authorization header of the form `<type> <value>`. Not together with
                              `basicAuth`.
                            properties:
                              secretRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - key
                                - name
                                - namespace
                                type: object
                              type:
                                default: Bearer
                                type: string
                            required:
                            - secretRef
                            type: object
                          basicAuth:
                            description: HTTP Basic authentication. Not together with `authorization`.
                            properties:
                              passwordKey:
                                default: password
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                              usernameKey:
                                default: username
                                type: string
                            required:
                            - secretRef
                            type: object
                          caBundle:
                            description: PEM certificates to trust instead of the system's. Give exactly one source.
                            properties:
                              configMapRef:
                                properties:
                                  key:
                                    default: ca.crt
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                              inline:
                                type: string
                              secretRef:
                                properties:
                                  key:
                                    default: ca.crt
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                            type: object
                          clientTLS:
                            description: A client certificate and its key, in PEM.
                            properties:
                              certKey:
                                default: tls.crt
                                type: string
                              privateKeyKey:
                                default: tls.key
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                            required:
                            - secretRef
                            type: object
                          etag:
                            description: Lets the hook answer 304 instead of repeating its last reply.
                            properties:
                              cacheCleanupSeconds:
                                description: >-
                                  Accepted for compatibility. An expired reply is dropped at its parent's next
                                  sync.
                                format: int32
                                type: integer
                              cacheTimeoutSeconds:
                                description: How long a reply is remembered. The default is for as long as its parent exists.
                                format: int32
                                type: integer
                              enabled:
                                type: boolean
                            type: object
                          path:
                            description: The path on `service`, with its leading slash.
                            type: string
                          responseUnMarshallMode:
                            description: >-
                              Whether a reply may have unknown or repeated keys. The default is loose in v1
                              and strict in v2.
                            enum:
                            - loose
                            - strict
                            type: string
                          service:
                            description: The Service in front of the hook.
                            properties:
                              name:
                                type: string
                              namespace:
                                type: string
                              port:
                                description: The default is 80, for https too.
                                format: int32
                                type: integer
                              protocol:
                                description: "`http`, the default, or `https`."
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          timeout:
                            description: >-
                              The limit on one call, from connecting to the last byte, such as `30s`. The
                              default is 10s.
                            format: duration
                            type: string
                          url:
                            description: The full URL. It overrides `service` and `path`.
                            type: string
                        type: object
                    type: object
                  sync:
                    description: Answers with the desired children and status.
                    properties:
                      script:
                        description: |-
                          In place of `webhook`: a JavaScript module that exports a function named like the hook. Give `source` or
                          `configMapRef`.
                        properties:
                          configMapRef:
                            description: A ConfigMap that has the module. Its other keys can be imported as `./name.js`.
                            properties:
                              key:
                                description: The default is `hook.js`.
                                type: string
                              name:
                                type: string
                              namespace:
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          source:
                            description: The text of the module.
                            type: string
                          timeout:
                            description: The limit on one call, such as `200ms`. The default is 1s.
                            type: string
                        type: object
                      version:
                        default: v1
                        description: >-
                          The protocol version. In v2, every namespaced object is keyed as
                          `namespace/name`.
                        enum:
                        - v1
                        - v2
                        type: string
                      webhook:
                        description: "An HTTP endpoint: give `url`, or `service` and `path`."
                        properties:
                          authorization:
                            description: >-
                              An Authorization header of the form `<type> <value>`. Not together with
                              `basicAuth`.
                            properties:
                              secretRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - key
                                - name
                                - namespace
                                type: object
                              type:
                                default: Bearer
                                type: string
                            required:
                            - secretRef
                            type: object
                          basicAuth:
                            description: HTTP Basic authentication. Not together with `authorization`.
                            properties:
                              passwordKey:
                                default: password
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                              usernameKey:
                                default: username
                                type: string
                            required:
                            - secretRef
                            type: object
                          caBundle:
                            description: PEM certificates to trust instead of the system's. Give exactly one source.
                            properties:
                              configMapRef:
                                properties:
                                  key:
                                    default: ca.crt
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                              inline:
                                type: string
                              secretRef:
                                properties:
                                  key:
                                    default: ca.crt
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                            type: object
                          clientTLS:
                            description: A client certificate and its key, in PEM.
                            properties:
                              certKey:
                                default: tls.crt
                                type: string
                              privateKeyKey:
                                default: tls.key
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                required:
                                - name
                                - namespace
                                type: object
                            required:
                            - secretRef
                            type: object
                          etag:
                            description: Lets the hook answer 304 instead of repeating its last reply.
                            properties:
                              cacheCleanupSeconds:
                                description: >-
                                  Accepted for compatibility. An expired reply is dropped at its parent's next
                                  sync.
                                format: int32
                                type: integer
                              cacheTimeoutSeconds:
                                description: How long a reply is remembered. The default is for as long as its parent exists.
                                format: int32
                                type: integer
                              enabled:
                                type: boolean
                            type: object
                          path:
                            description: The path on `service`, with its leading slash.
                            type: string
                          responseUnMarshallMode:
                            description: >-
                              Whether a reply may have unknown or repeated keys. The default is loose in v1
                              and strict in v2.
                            enum:
                            - loose
                            - strict
                            type: string
                          service:
                            description: The Service in front of the hook.
                            properties:
                              name:
                                type: string
                              namespace:
                                type: string
                              port:
                                description: The default is 80, for https too.
                                format: int32
                                type: integer
                              protocol:
                                description: "`http`, the default, or `https`."
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          timeout:
                            description: >-
                              The limit on one call, from connecting to the last byte, such as `30s`. The
                              default is 10s.
                            format: duration
                            type: string
                          url:
                            description: The full URL. It overrides `service` and `path`.
                            type: string
                        type: object
                    type: object
                type: object
              resources:
                description: The targets. An object is selected if any rule matches it.
                items:
                  properties:
                    annotationSelector:
                      description: Only objects with these annotations are targets.
                      properties:
                        matchAnnotations:
                          additionalProperties:
                            type: string
                          type: object
                        matchExpressions:
                          items:
                            properties:
                              key:
                                type: string
                              operator:
                                description: In, NotIn, Exists or DoesNotExist.
                                type: string
                              values:
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                      type: object
                    apiVersion:
                      description: Group and version, such as `apps/v1`.
                      type: string
                    ignoreStatusChanges:
                      description: Do not sync when only the target's status changed.
                      type: boolean
                    labelSelector:
                      description: Only objects with these labels are targets.
                      properties:
                        matchExpressions:
                          items:
                            properties:
                              key:
                                type: string
                              operator:
                                description: In, NotIn, Exists or DoesNotExist.
                                type: string
                              values:
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    resource:
                      description: The lower-case plural name, such as `deployments`.
                      type: string
                  required:
                  - apiVersion
                  - resource
                  type: object
                type: array
              resyncPeriodSeconds:
                description: Sync every parent this often, even if nothing changed. Values below 1 mean 1.
                format: int32
                type: integer
            required:
            - resources
            type: object
          status:
            description: How the controller is doing.
            properties:
              conditions:
                description: |-
                  `Ready`, `Degraded` for failing parents, `DeletionsHeld` beside `heldDeletions`, and `Progressing` beside
                  `rollout`.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              failing:
                description: How many of them fail to sync or to settle.
                format: int64
                minimum: 0
                type: integer
              heldDeletions:
                description: >-
                  How many deletions wait for approval. Only a controller with `deletionLimit` or
                  `confirmDeletion` has it.
                format: int64
                minimum: 0
                type: integer
              lastGoodSpec:
                description: |-
                  The last spec that ran, as JSON. Only a controller with `parentResource.schema` has it. It runs instead of a spec
                  whose schema is refused.
                type: string
              notReady:
                description: How many of them are not ready. Only a controller with `readyCondition` has it.
                format: int64
                minimum: 0
                type: integer
              observedGeneration:
                description: The `metadata.generation` that this status is about.
                format: int64
                type: integer
              parents:
                description: How many parents it syncs. 0 while it does not run.
                format: int64
                minimum: 0
                type: integer
              rollout:
                description: The latest rollout of the hooks. Only a controller with `hookRollout` has it.
                properties:
                  failed:
                    description: How many of the moved parents were not healthy in time.
                    format: int64
                    minimum: 0
                    type: integer
                  healthy:
                    description: How many of the moved parents are healthy.
                    format: int64
                    minimum: 0
                    type: integer
                  id:
                    description: >-
                      Names this rollout. As the value of the annotation `boathook/rollout-abort`, it
                      aborts the rollout.
                    type: string
                  ignored:
                    description: >-
                      How many of the moved parents neither block nor fail a step, since they are
                      paused or were unhealthy before.
                    format: int64
                    minimum: 0
                    type: integer
                  ignoredParents:
                    description: Up to 20 of the ignored parents, each with the cause.
                    items:
                      type: string
                    type: array
                  moved:
                    description: How many of them the new version serves.
                    format: int64
                    minimum: 0
                    type: integer
                  parents:
                    description: How many parents there are, without those that are being deleted.
                    format: int64
                    minimum: 0
                    type: integer
                  phase:
                    type: string
                  promoteWith:
                    description: |-
                      While the rollout is paused or has failed: the value of the annotation `boathook/rollout-promote` that lets it
                      go on.
                    type: string
                  stableVersion:
                    description: The last version that reached all parents. It serves those that have not moved.
                    type: string
                  step:
                    description: The present step, counted from 1.
                    format: int64
                    minimum: 0
                    type: integer
                  steps:
                    description: >-
                      How many steps there are. The last is not in the spec, and moves the remaining
                      parents.
                    format: int64
                    minimum: 0
                    type: integer
                  unhealthyParents:
                    description: >-
                      Up to 20 of the moved parents that are not healthy, each with the cause. Those
                      that have failed come first.
                    items:
                      type: string
                    type: array
                  version:
                    description: "The version that is rolled out: a digest of the hooks and their scripts."
                    type: string
                type: object
              shards:
                additionalProperties:
                  description: What one process knows of a controller.
                  properties:
                    failing:
                      format: int64
                      minimum: 0
                      type: integer
                    heldDeletions:
                      format: int64
                      minimum: 0
                      type: integer
                    hold:
                      description: One of the held deletions.
                      type: string
                    message:
                      type: string
                    notReady:
                      format: int64
                      minimum: 0
                      type: integer
                    observedGeneration:
                      format: int64
                      type: integer
                    parents:
                      format: int64
                      minimum: 0
                      type: integer
                    problem:
                      description: What one of the failing parents says.
                      type: string
                    reason:
                      description: The reason of the `Ready` condition.
                      type: string
                  type: object
                description: Under `--sharding`, what each replica reports. The other fields sum it up.
                type: object
            type: object
        required:
        - metadata
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: unapproved, request not yet submitted
  name: controllerrevisions.metacontroller.k8s.io
spec:
  group: metacontroller.k8s.io
  names:
    kind: ControllerRevision
    listKind: ControllerRevisionList
    plural: controllerrevisions
    singular: controllerrevision
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One version of a parent, and the children that are still at that version.
        properties:
          apiVersion:
            type: string
          children:
            description: The children that this revision claims.
            items:
              properties:
                apiGroup:
                  type: string
                kind:
                  type: string
                names:
                  items:
                    type: string
                  type: array
              required:
              - apiGroup
              - kind
              - names
              type: object
            type: array
          kind:
            type: string
          metadata:
            type: object
          parentPatch:
            description: The parent, cut down to `revisionHistory.fieldPaths`.
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - metadata
        - parentPatch
        type: object
    served: true
    storage: true
    subresources:
      status: {}
