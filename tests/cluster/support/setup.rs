//! Runs one test for both kinds of controller, and under both apply strategies.

use serde_json::{Value, json};

use super::{Call, STRATEGIES, World, text, until};

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub is_composite: bool,
    pub is_server_side: bool,
}

impl Setup {
    pub const ALL: [Self; 4] = [
        Self { is_composite: true, is_server_side: false },
        Self { is_composite: true, is_server_side: true },
        Self { is_composite: false, is_server_side: false },
        Self { is_composite: false, is_server_side: true },
    ];
    /// For what neither the kind of controller nor the apply strategy has a bearing on.
    pub const PLAIN: Self = Self::ALL[0];

    pub fn controller_kind(self) -> &'static str {
        if self.is_composite { "CompositeController" } else { "DecoratorController" }
    }

    /// A world with a running controller that has these child `rules`, and `spec` laid over the rest of its spec. The
    /// hook returns `spec.children` of the parent.
    pub async fn world(self, rules: Value, spec: Value) -> World {
        let world = World::new().await;
        self.declare(&world, rules, spec).await;
        self.start(&world);
        world
    }

    /// Creates the controller of `world`. A composite has `readyCondition`.
    pub async fn declare(self, world: &World, rules: Value, spec: Value) {
        // Not a merge patch, which would drop the nulls in `spec`.
        let with_spec = |mut base: Value| {
            spec.as_object().unwrap().iter().for_each(|(field, value)| base[field] = value.clone());
            base
        };
        if self.is_composite {
            world.composite(with_spec(json!({"childResources": rules, "readyCondition": true}))).await;
        } else {
            world.decorator(with_spec(json!({"attachments": rules}))).await;
        }
        world.answer_children(|call| call.spec()["children"].clone());
    }

    pub fn start(self, world: &World) {
        world.start(&[STRATEGIES[usize::from(self.is_server_side)]]);
    }

    /// Waits until a composite's parent `p` has this reason in its `Ready` condition, and returns the message. A
    /// decorator has no such condition.
    pub async fn until_ready_reason(self, world: &World, reason: &str) -> Option<String> {
        if !self.is_composite {
            return None;
        }
        Some(text(&world.until_ready_reason("p", reason).await["message"]).to_owned())
    }
}

impl World {
    /// Has the hook return these children or attachments. Its finalize hook returns none, and is done at once.
    pub fn answer_children(&self, children: impl Fn(&Call) -> Value + Send + Sync + 'static) {
        self.hook.answer(move |call| {
            let key = if call.body.get("object").is_some() { "attachments" } else { "children" };
            if call.path == "/finalize" { json!({key: [], "finalized": true}) } else { json!({key: children(call)}) }
        });
    }

    /// The hold lists of the parents in this namespace.
    pub async fn hold_lists(&self) -> Vec<Value> {
        let mut records = self.ledgers().await;
        records.retain(|record| record["metadata"]["labels"]["boathook/record"] == "holds");
        records
    }

    /// Waits until the deletions of exactly these children are held, in whatever parents.
    pub async fn until_held(&self, names: &[&str]) {
        until(&format!("exactly {names:?} are held"), async || {
            self.revive();
            let lists = self.hold_lists().await;
            let holds = lists.iter().flat_map(|list| list["parentPatch"]["holds"].as_array().unwrap());
            let mut held = Vec::from_iter(holds.map(|hold| text(&hold["name"])));
            held.sort_unstable();
            held == names
        })
        .await;
    }

    /// Approves the deletion of a child as a user without the CLI does.
    pub async fn approve(&self, kind: &str, name: &str) {
        let uid = self.get(kind, name).await["metadata"]["uid"].take();
        self.annotate(kind, name, "boathook/deletion-approved", uid).await;
    }

    /// The DELETE requests for children so far, such as `DELETE configmaps/a`.
    pub fn deletions(&self) -> Vec<String> {
        self.child_writes(0).into_iter().filter(|write| write.starts_with("DELETE")).collect()
    }
}
