//! A failed request, with the Status that the server sent, and what kind of failure it is.
//!
//! A Status is classified by its code, reason and causes. Its message holds text that users choose, such as the
//! object's name, so it is never searched. Where no field tells two failures apart, only the part of the message
//! that the server words itself is compared.

use std::fmt;

use serde::Deserialize;

use crate::cluster::connection::ReplyTooLarge;
use crate::merge::Path;
use crate::object::Resource;

/// How the admission plugin OwnerReferencesPermissionEnforcement words its two denials.
const CANNOT_BLOCK_OWNER_DELETION: &str = "cannot set blockOwnerDeletion if an ownerReference refers to a resource";
const CANNOT_SET_OWNER: &str = "cannot set an ownerRef on a resource you can't delete";

/// A `metav1.Status`, or the reason why there was no reply.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ApiError {
    /// The HTTP status, or 0 if there was no usable reply.
    pub code: u16,
    pub reason: String,
    pub message: String,
    pub details: Details,
    /// Whether the message may quote a Secret's values, in which case it is not displayed.
    #[serde(skip)]
    is_sensitive: bool,
    /// The reply was cut off, since it is larger than the transport takes.
    #[serde(skip)]
    pub(super) is_too_large: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Details {
    name: String,
    pub causes: Vec<Cause>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub reason: String,
    pub field: String,
    pub message: String,
}

impl ApiError {
    pub(in crate::cluster) fn from_reply(code: http::StatusCode, body: &[u8]) -> Self {
        let status = serde_json::from_slice::<Self>(body).ok().filter(|status| !status.message.is_empty());
        let plain = || Self::plain(format!("the API server answered {code}"));
        Self { code: code.as_u16(), ..status.unwrap_or_else(plain) }
    }

    /// An error that did not come from the server.
    pub(in crate::cluster) fn plain(message: String) -> Self {
        Self { message, ..Self::default() }
    }

    /// An error that calls for a new list, as the server's 410 does.
    pub(in crate::cluster) fn expired(message: &str) -> Self {
        Self { code: 410, ..Self::plain(message.into()) }
    }

    pub(in crate::cluster) fn no_reply(error: impl Into<anyhow::Error>) -> Self {
        let error = error.into();
        if error.is::<ReplyTooLarge>() {
            return Self { is_too_large: true, ..Self::plain(error.to_string()) };
        }
        Self::plain(format!("no reply from the API server: {error:#}"))
    }

    /// Adds what depends on the request's resource: whether to withhold the message, and which permission is
    /// missing.
    pub(in crate::cluster) fn about(self, resource: &Resource) -> Self {
        // An admission webhook or policy picks its own code.
        let quotes_content = matches!(self.code, 400 | 422 | 500) || self.is_from_webhook() || self.is_from_policy();
        // These denials name neither the verb nor the resource that the request needs.
        let hint = match self.why_forbidden() {
            Some(why) if why.starts_with(CANNOT_BLOCK_OWNER_DELETION) => {
                " (that needs update on the parent's finalizers)".into()
            }
            Some(why) if why.starts_with(CANNOT_SET_OWNER) => format!(" (that needs delete on {})", resource.plural),
            _ => String::new(),
        };
        Self { is_sensitive: resource.is_secret() && quotes_content, message: self.message + &hint, ..self }
    }

    /// Whether the object does not exist. A 404 without a name means instead that the whole resource is not served.
    pub fn is_gone(&self) -> bool {
        self.code == 404 && !self.details.name.is_empty() && !self.is_from_webhook()
    }

    /// Whether the request lost a race. An admission webhook may deny with the same code, and means it.
    pub fn is_conflict(&self) -> bool {
        self.code == 409 && !self.is_from_webhook()
    }

    pub fn is_already_exists(&self) -> bool {
        self.reason == "AlreadyExists" && !self.is_from_webhook()
    }

    /// Whether the server objects to the content of the request, and not to who sent it or when.
    pub fn is_refusal(&self) -> bool {
        let is_about_content = !matches!(self.code, 401 | 404 | 409 | 429) && !self.lacks_permission();
        (400..500).contains(&self.code) && (is_about_content || self.is_from_webhook())
    }

    /// Whether the request needs a permission that its user does not have.
    ///
    /// Quotas and admission plugins answer with the same code, reason and details, so only the wording tells.
    pub fn lacks_permission(&self) -> bool {
        let Some(why) = self.why_forbidden() else { return false };
        let after_user = |prefix| why.strip_prefix(prefix).and_then(after_quoted).unwrap_or_default();
        let is_unauthorized = after_user("User ").starts_with("cannot ");
        let is_escalation = after_user("user ").starts_with("(groups=");
        is_unauthorized
            || is_escalation
            || why.starts_with(CANNOT_BLOCK_OWNER_DELETION)
            || why.starts_with(CANNOT_SET_OWNER)
    }

    /// Whether the server's own validation objects to named fields. Unlike a quota, a policy or an admission
    /// webhook, validation will object to the same request every time.
    pub fn is_invalid_field(&self) -> bool {
        self.code == 422 && self.details.causes.iter().any(|cause| !cause.field.is_empty()) && !self.is_from_webhook()
    }

    /// Whether a create failed because its namespace is being deleted.
    pub fn is_namespace_terminating(&self) -> bool {
        self.has_cause("NamespaceTerminating")
    }

    /// The server cannot continue a list or a watch from its resourceVersion, which is too old or too new for it.
    pub(in crate::cluster) fn needs_relist(&self) -> bool {
        self.code == 410 || self.has_cause("ResourceVersionTooLarge")
    }

    /// Whether the write may have gone through in spite of the error.
    pub fn is_inconclusive(&self) -> bool {
        self.code == 0 || self.code >= 500
    }

    /// The fields that the Status' causes name.
    pub fn blamed_fields(&self) -> Vec<Path> {
        self.details.causes.iter().map(|cause| Path::parse(&cause.field)).collect()
    }

    fn has_cause(&self, reason: &str) -> bool {
        self.details.causes.iter().any(|cause| cause.reason == reason)
    }

    /// Whether an admission webhook denied the request. The webhook chooses every field of the Status, so the only
    /// sign is the prefix that the server puts before the message.
    fn is_from_webhook(&self) -> bool {
        self.message.starts_with("admission webhook \"")
    }

    /// Whether an admission policy denied the request. A policy repeats its message as a cause that has nothing else.
    fn is_from_policy(&self) -> bool {
        self.details.causes.iter().any(|cause| cause.reason.is_empty() && cause.field.is_empty())
    }

    /// The `WHY` of a 403 in the server's own form: `[RESOURCE ["NAME"] is ]forbidden: WHY`.
    fn why_forbidden(&self) -> Option<&str> {
        if self.code != 403 {
            return None;
        }
        if let Some(why) = self.message.strip_prefix("forbidden: ") {
            return Some(why);
        }
        let (_resource, rest) = self.message.split_once(' ')?;
        after_quoted(rest).unwrap_or(rest).strip_prefix("is forbidden: ")
    }
}

/// What follows the string in Go's quotes at the start of `text`, and the space after it.
fn after_quoted(text: &str) -> Option<&str> {
    let mut chars = text.strip_prefix('"')?.chars();
    loop {
        match chars.next()? {
            '"' => return chars.as_str().strip_prefix(' '),
            '\\' => _ = chars.next(),
            _ => {}
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_sensitive {
            return f.write_str(&self.message);
        }
        write!(f, "the API server answered {} {}", self.code, self.reason)?;
        self.details.causes.iter().try_for_each(|cause| write!(f, "; {}: {}", cause.field, cause.reason))?;
        f.write_str(" (its message is withheld, since it may quote the Secret)")
    }
}

impl std::error::Error for ApiError {}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// The replies of kube-apiserver 1.34 to requests about a Secret that is named `denied` where possible.
    /// `hunter2` stands for the Secret's content.
    fn reply(name: &str) -> ApiError {
        let statuses: Value = serde_json::from_str(include_str!("../../../tests/data/statuses.json")).unwrap();
        let status = &statuses[name];
        let code = serde_json::from_value::<u16>(status["code"].clone()).unwrap().try_into().unwrap();
        ApiError::from_reply(code, status.to_string().as_bytes()).about(&Resource::secrets())
    }

    fn classes(error: &ApiError) -> String {
        let all = [
            ("permission", error.lacks_permission()),
            ("refusal", error.is_refusal()),
            ("invalid-field", error.is_invalid_field()),
            ("terminating", error.is_namespace_terminating()),
            ("gone", error.is_gone()),
            ("conflict", error.is_conflict()),
            ("exists", error.is_already_exists()),
            ("relist", error.needs_relist()),
            ("inconclusive", error.is_inconclusive()),
            ("withheld", error.to_string() != error.message),
        ];
        Vec::from_iter(all.into_iter().filter(|(_, holds)| *holds).map(|(class, _)| class)).join(" ")
    }

    #[test]
    fn a_status_is_classified_whatever_names_and_messages_users_choose() {
        for (name, expected) in [
            ("rbac-get", "permission"),
            ("rbac-list", "permission"),
            ("rbac-path", "permission"),
            ("rbac-impersonate", "permission"),
            ("rbac-escalate", "permission"),
            ("owner-reference", "permission"),
            ("block-owner-deletion", "permission"),
            ("unknown-owner-kind", "refusal"),
            ("unauthorized", ""),
            ("not-found", "gone"),
            ("not-served", ""),
            ("already-exists", "conflict exists"),
            ("conflict", "conflict"),
            ("invalid", "refusal invalid-field withheld"),
            ("version-too-large", "relist inconclusive"),
            ("namespace-terminating", "refusal terminating"),
            ("namespace-terminating-odd-name", "refusal terminating"),
            ("quota", "refusal"),
            ("policy-403", "refusal withheld"),
            ("policy-422", "refusal withheld"),
            ("webhook-403", "refusal withheld"),
            ("webhook-404", "refusal withheld"),
            ("webhook-409", "refusal withheld"),
            ("webhook-422", "refusal withheld"),
        ] {
            assert_eq!(classes(&reply(name)), expected, "{name}");
        }
    }

    #[test]
    fn a_denied_owner_reference_names_the_permission_that_it_needs() {
        for (name, ending) in [
            ("owner-reference", "(that needs delete on secrets)"),
            ("block-owner-deletion", "(that needs update on the parent's finalizers)"),
            ("unknown-owner-kind", "in version \"v1\""),
        ] {
            let text = reply(name).to_string();
            assert!(text.ends_with(ending), "{text}");
        }
    }
}
