//! A failed request, with what the server said about it.

use std::fmt;

use serde::Deserialize;

use crate::merge::Path;
use crate::object::Resource;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ApiError {
    /// 0 if there was no usable reply.
    pub code: u16,
    pub reason: String,
    pub message: String,
    pub details: Details,
    /// The message may quote a Secret's values, so it is not displayed.
    #[serde(skip)]
    is_sensitive: bool,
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

    pub(in crate::cluster) fn plain(message: String) -> Self {
        Self { message, ..Self::default() }
    }

    pub(in crate::cluster) fn no_reply(error: impl Into<anyhow::Error>) -> Self {
        Self::plain(format!("no reply from the API server: {:#}", error.into()))
    }

    pub(in crate::cluster) fn about(self, resource: &Resource) -> Self {
        // A webhook that denies a request picks its own code.
        let quotes_content = matches!(self.code, 400 | 422 | 500) || self.message.contains("denied");
        // Admission names neither the verb nor the resource that these need.
        let hint = match &*self.message {
            text if text.contains("cannot set blockOwnerDeletion") => {
                " (that needs update on the parent's finalizers)".into()
            }
            text if text.contains("cannot set an ownerRef") => format!(" (that needs delete on {})", resource.plural),
            _ => String::new(),
        };
        Self { is_sensitive: resource.is_secret() && quotes_content, message: self.message + &hint, ..self }
    }

    /// The object does not exist. A 404 without a name means that its whole resource is not served.
    pub fn is_gone(&self) -> bool {
        self.code == 404 && !self.details.name.is_empty()
    }

    pub fn is_conflict(&self) -> bool {
        self.code == 409
    }

    pub fn is_already_exists(&self) -> bool {
        self.reason == "AlreadyExists"
    }

    /// The server objects to the content of the request, and not to who sent it or when.
    pub fn is_refusal(&self) -> bool {
        (400..500).contains(&self.code) && !matches!(self.code, 401 | 404 | 409 | 429) && !self.lacks_permission()
    }

    /// Quotas, policies and closing namespaces answer 403 too.
    pub fn lacks_permission(&self) -> bool {
        let says = |words| self.message.contains(words);
        self.code == 403
            && !says("denied")
            && ((says("cannot ") && says(" resource ")) || says("RBAC permissions not currently held"))
    }

    /// The server's own validation objects to named fields. Unlike a quota, a policy or an admission webhook,
    /// it will object to the same request every time.
    pub fn is_invalid_field(&self) -> bool {
        self.code == 422 && self.details.causes.iter().any(|cause| !cause.field.is_empty())
    }

    /// Nothing can be created in the namespace any more, since it is being deleted.
    pub fn is_namespace_terminating(&self) -> bool {
        self.details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating")
    }

    /// The write may have gone through.
    pub fn is_inconclusive(&self) -> bool {
        self.code == 0 || self.code >= 500
    }

    pub fn blamed_fields(&self) -> Vec<Path> {
        self.details.causes.iter().map(|cause| Path::parse(&cause.field)).collect()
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
