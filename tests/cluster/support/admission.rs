//! A validating admission webhook for the ConfigMaps in a world's namespace.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::hook::Hook;
use super::serve::Authority;
use super::{Call, World, config_map, object, patched, until};

/// The reply to an AdmissionReview, with `response` laid over one that admits.
pub fn review(call: &Call, response: Value) -> Value {
    let admitted = json!({"uid": call.body["request"]["uid"], "allowed": true});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": patched(admitted, response)})
}

impl World {
    /// Returns the webhook once it is in force. It admits everything until it is given other logic, and it fails open.
    pub async fn admission_webhook(&self) -> Hook {
        let authority = Authority::generate();
        let server = Hook::start(Some(authority.server(false))).await;
        server.answer(|call| review(call, json!({})));
        let webhook = json!({
            "name": "check.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
            "timeoutSeconds": 30,
            "clientConfig": {"url": server.url("review"), "caBundle": BASE64_STANDARD.encode(authority.pem())},
            "namespaceSelector": self.selector(),
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["*"]}],
        });
        let kind = "ValidatingWebhookConfiguration";
        self.create(object("admissionregistration.k8s.io/v1", kind, &self.name, json!({"webhooks": [webhook]}))).await;
        let path = self.collection("ConfigMap") + "?dryRun=All";
        until("the admission webhook is called", async || {
            self.send(http::Method::POST, &path, "application/json", &config_map("probe", json!({}))).await.unwrap();
            !server.calls().is_empty()
        })
        .await;
        server
    }
}
