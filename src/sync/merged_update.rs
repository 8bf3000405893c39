//! Sends the result of a three-way merge, as a dry run or for real, and tries its alternatives if it is refused.

use crate::cluster::{Api, ApiError, Mode};
use crate::merge::{Packed, PackedMerge};
use crate::object::{Object, ObjectRef};

pub struct Accepted {
    /// The server's reply.
    pub object: Object,
    /// The body that the server took, if it refused the first one.
    pub alternative: Option<Packed>,
}

/// If the server refuses every alternative too, the error is its first refusal.
pub async fn update_merged(
    api: &Api,
    ObjectRef { resource, key }: &ObjectRef,
    body: &Packed,
    merge: &PackedMerge,
    mode: Mode,
) -> Result<Accepted, ApiError> {
    let refusal = match api.update(resource, key, body, mode).await {
        Err(error) if error.is_refusal() => error,
        reply => return Ok(Accepted { object: reply?, alternative: None }),
    };
    let alternatives = merge.unpack().map(|merge| merge.alternatives(&body.tree(), &refusal.blamed_fields()));
    for alternative in alternatives.into_iter().flatten() {
        match api.update(resource, key, &alternative, mode).await {
            Err(error) if error.is_refusal() => {}
            reply => return Ok(Accepted { object: reply?, alternative: Some(alternative) }),
        }
    }
    Err(refusal)
}
