//! Whether a child that differs from the reply is recreated. A recreation deletes, so each doubt counts against it.

use std::sync::Arc;

use serde_json::Value;

use super::change::Change;
use super::child::Diff;
use super::desired::Desired;
use super::spec::ChildKind;
use crate::api::annotations::ADOPTED_BY_LABEL;
use crate::api::controller::Method;
use crate::merge::Path;
use crate::merge::managers::{self, FIELD_MANAGER};
use crate::object::Object;

/// Which changes to a child are made by recreating it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recreation {
    Never,
    /// Those that the server refuses as an update.
    IfRefused,
    Always,
}

impl Recreation {
    /// `was_applied` tells whether Boathook has ever applied a reply to `live`: the first write to an object that was
    /// taken over is made in place.
    pub fn of(kind: &ChildKind, live: &Object, was_applied: bool) -> Self {
        let may_be_taken_over = kind.adopts_existing || live.label(ADOPTED_BY_LABEL).is_some();
        match kind.method {
            _ if may_be_taken_over && !was_applied => Self::Never,
            Method::Recreate | Method::RollingRecreate => Self::Always,
            Method::InPlaceOrRecreate => Self::IfRefused,
            Method::OnDelete | Method::InPlace | Method::RollingInPlace => Self::Never,
        }
    }
}

/// Turns a change into a diff. A child that is kept, or that holds a kept object, is never recreated.
pub fn unless_kept(desired: &Desired, live: &Object, change: Change) -> Diff {
    if change.recreates && (desired.is_kept || desired.holds_kept_object || live.is_kept()) {
        Diff::Spared(change.paths)
    } else {
        Diff::Differs(Arc::new(change))
    }
}

/// Whether a new child would have the same values at `paths` as the live one, so that recreating it gains nothing.
/// That happens where admission or the server's own spelling put those values there.
///
/// `fresh` is the child as a dry run created it, or `None` if the server refused that.
pub fn would_come_back_the_same(live: &Value, fresh: Option<&Value>, paths: &[Path]) -> bool {
    paths.iter().all(|path| match fresh {
        Some(fresh) => path.get(fresh) == path.get(live),
        // The server records admission's changes under the creator's field manager.
        None => managers::of(live, path).into_iter().eq([FIELD_MANAGER]),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::merge::Packed;
    use crate::plan::change::Write;
    use crate::plan::fixtures::*;

    #[test]
    fn a_child_is_recreated_only_by_its_method_and_if_nothing_kept_would_go() {
        // (method, adoptExisting, was applied before, what is kept)
        for (input, expected) in [
            (("InPlace", false, true, ""), "update"),
            (("RollingInPlace", false, true, ""), "update"),
            (("InPlaceOrRecreate", false, true, ""), "update"),
            (("Recreate", false, true, ""), "recreate"),
            (("RollingRecreate", false, true, ""), "recreate"),
            (("Recreate", false, false, ""), "recreate"),
            (("Recreate", true, false, ""), "update"),
            (("Recreate", true, true, ""), "recreate"),
            (("Recreate", false, true, "desired"), "spare"),
            (("Recreate", false, true, "live"), "spare"),
            (("Recreate", false, true, "content"), "spare"),
            (("InPlace", false, true, "desired"), "update"),
        ] {
            let (method, adopts, was_applied, what_is_kept) = input;
            let spec = composite_with_rule(json!({"updateStrategy": {"method": method}, "adoptExisting": adopts}));
            let form = |name| if what_is_kept == name { kept(pod("a")) } else { pod("a") };
            let mut desired = desire(&parent(&spec, json!({})), &[form("desired")]).unwrap().remove(0);
            desired.holds_kept_object = what_is_kept == "content";
            let live = object(form("live"));
            let recreates = Recreation::of(&spec.children[0], &live, was_applied) == Recreation::Always;
            let change = Change { paths: Vec::new(), write: Write::Exact(Packed::new(&json!({}))), recreates };
            let found = match unless_kept(&desired, &live, change) {
                Diff::Differs(change) if change.recreates => "recreate",
                Diff::Differs(_) => "update",
                _ => "spare",
            };
            assert_eq!(found, expected, "{input:?}");
        }
    }

    #[test]
    fn a_value_that_admission_would_set_again_is_no_reason_to_recreate() {
        // (value in a new child, manager of the live value)
        for (input, expected) in [
            ((Some("live"), "kubectl"), true),
            ((Some("desired"), FIELD_MANAGER), false),
            ((None, FIELD_MANAGER), true),
            ((None, "kubectl"), false),
        ] {
            let (fresh, manager) = input;
            let fields = json!([{"manager": manager, "fieldsV1": {"f:spec": {"f:image": {}}}}]);
            let live = json!({"metadata": {"managedFields": fields}, "spec": {"image": "live"}});
            let fresh = fresh.map(|image| json!({"spec": {"image": image}}));
            let found = would_come_back_the_same(&live, fresh.as_ref(), &[Path::parse("spec.image")]);
            assert_eq!(found, expected, "{input:?}");
        }
    }
}
