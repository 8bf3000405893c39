# A labelled Namespace takes connections only from its own Pods. Without the label, the policy goes.
{
  attachments: [
    select(.finalizing | not)
    | {
        apiVersion: "networking.k8s.io/v1",
        kind: "NetworkPolicy",
        metadata: {name: "isolated", namespace: .object.metadata.name},
        spec: {podSelector: {}, ingress: [{from: [{podSelector: {}}]}]}
      }
  ],
  finalized: (.attachments["NetworkPolicy.networking.k8s.io/v1"] == {})
}
