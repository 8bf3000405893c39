//! A *container* is a child whose deletion takes other objects with it: a Namespace, or a CRD. It goes after the
//! parent's other children in it, and never while it holds a child that is kept.

use super::common::*;
use crate::support::client::Client;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    /// A cluster-scoped parent has a Namespace.
    Namespace,
    /// A namespaced parent has a Namespace and its contents as `anyNamespace` children.
    AnyNamespace,
    /// A cluster-scoped parent has a CRD.
    Crd,
}

const LAYOUTS: [Layout; 3] = [Layout::Namespace, Layout::AnyNamespace, Layout::Crd];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Content {
    Ordinary,
    Kept,
}

/// A parent with three children: a container, the object `volume` in it, and the ConfigMap `bystander` outside it.
struct Fixture {
    world: World,
    parent: Value,
    /// The three children, as the hook returns them.
    container: Value,
    content: Value,
    bystander: Value,
    /// A client for the namespace of `content`.
    inside: Client,
}

impl Fixture {
    /// `method` is the container's update method.
    async fn new(layout: Layout, content: Content, method: &str) -> Self {
        let world = World::new().await;
        let is_namespaced = layout == Layout::AnyNamespace;
        let reach = json!({"anyNamespace": is_namespaced.then_some(true)});
        let mut rules = vec![rule_with("v1/configmaps", "InPlace", reach.clone())];
        let container;
        let volume;
        if layout == Layout::Crd {
            // A controller starts only once its child kinds are served, so the CRD is made first and then adopted.
            let widgets = PrivateKind::new(&world);
            world.define(widgets.crd()).await;
            let adopts = json!({"adoptExisting": true});
            rules.push(rule_with("apiextensions.k8s.io/v1/customresourcedefinitions", method, adopts));
            rules.push(rule(&widgets.resource(), "InPlace"));
            container = widgets.crd();
            volume = placed(widgets.object("volume"), &world.name);
        } else {
            rules.push(rule_with("v1/namespaces", method, reach));
            container = object("v1", "Namespace", &format!("{}-tenant", world.name), json!({}));
            volume = placed(config_map("volume", json!({})), name(&container));
        }
        let content = if content == Content::Kept { kept(volume) } else { volume };
        let bystander = placed(config_map("bystander", json!({})), &world.name);

        let parents = if is_namespaced { "things" } else { "realms" };
        world.composite(json!({"parentResource": {"resource": parents}, "childResources": rules})).await;
        world.start(&[]);
        let spec = json!({"children": [container, content, bystander]});
        let parent = if is_namespaced { world.thing(spec).await } else { create_realm(&world, spec).await };
        world.until_has(kind(&parent), name(&parent), "/status/seen", 3).await;
        run_one_sync(&world, &parent).await;
        let inside = world.within(text(&content["metadata"]["namespace"]));
        Self { world, parent, container, content, bystander, inside }
    }

    /// Makes the hook return `children` and the bystander, and waits for a whole sync with that reply.
    async fn desire(&self, children: &[&Value]) {
        let children = [children, &[&self.bystander]].concat();
        self.world.patch(kind(&self.parent), name(&self.parent), json!({"spec": {"children": children}})).await;
        self.world.poke(kind(&self.parent), name(&self.parent)).await;
        // If the sync deletes a CRD, the controller stops, and no further poke would reach the hook.
        self.assert_container_stays().await;
        self.world.poke(kind(&self.parent), name(&self.parent)).await;
    }

    /// The container as Events name it.
    fn container_title(&self) -> String {
        format!("{} {}", kind(&self.container), name(&self.container))
    }

    async fn live_container(&self) -> Option<Value> {
        self.world.find(kind(&self.container), name(&self.container)).await
    }

    async fn is_container_deleted(&self) -> bool {
        self.live_container().await.is_none_or(|container| is_terminating(&container))
    }

    async fn assert_container_stays(&self) {
        assert!(!self.is_container_deleted().await, "{} was deleted", self.container_title());
    }

    async fn until_container_is_deleted(&self) {
        until(&format!("{} is deleted", self.container_title()), async || self.is_container_deleted().await).await;
    }

    async fn live_content(&self) -> Value {
        self.inside.get(kind(&self.content), "volume").await
    }

    async fn until_content_is_let_go(&self) {
        self.inside.until_has(kind(&self.content), "volume", "/metadata/labels/boathook~1parent", Value::Null).await;
    }

    async fn set_content_finalizers(&self, finalizers: Value) {
        self.inside.patch(kind(&self.content), "volume", json!({"metadata": {"finalizers": finalizers}})).await;
    }

    async fn until_waiting_event(&self) {
        until_event_about(&self.world, &self.parent, &["Normal Waiting", &self.container_title(), "volume"]).await;
    }

    async fn until_not_deleted_event(&self) {
        until_event_about(&self.world, &self.parent, &["Warning NotDeleted", &self.container_title(), "volume"]).await;
    }
}

#[tokio::test]
async fn a_dropped_container_is_deleted_after_the_children_in_it() {
    for_each_case(LAYOUTS, async |layout| {
        let fixture = Fixture::new(layout, Content::Ordinary, "InPlace").await;
        fixture.set_content_finalizers(json!(["example.com/slow"])).await;

        fixture.desire(&[]).await;
        fixture.assert_container_stays().await;
        fixture.until_waiting_event().await;
        until("the child is terminating", async || is_terminating(&fixture.live_content().await)).await;
        run_one_sync(&fixture.world, &fixture.parent).await;
        fixture.assert_container_stays().await;

        fixture.set_content_finalizers(Value::Null).await;
        fixture.until_container_is_deleted().await;
    })
    .await;
}

/// These children have no owner reference, so the order is Boathook's and not the garbage collector's.
#[tokio::test]
async fn a_teardown_deletes_a_container_after_the_children_in_it() {
    let fixture = Fixture::new(Layout::AnyNamespace, Content::Ordinary, "InPlace").await;
    fixture.set_content_finalizers(json!(["example.com/slow"])).await;

    fixture.world.delete("Thing", "p").await;
    until("the child is terminating", async || is_terminating(&fixture.live_content().await)).await;
    fixture.world.until_idle().await;
    fixture.assert_container_stays().await;
    fixture.until_waiting_event().await;

    fixture.set_content_finalizers(Value::Null).await;
    fixture.until_container_is_deleted().await;
    fixture.world.until_gone("Thing", "p").await;
}

#[tokio::test]
async fn a_dropped_container_stays_while_the_hook_still_wants_a_child_in_it() {
    for_each_case(combinations(&LAYOUTS, &[Content::Ordinary, Content::Kept]), async |(layout, content)| {
        let fixture = Fixture::new(layout, content, "InPlace").await;
        let before = fixture.live_content().await;
        fixture.desire(&[&fixture.content]).await;
        fixture.assert_container_stays().await;
        assert_eq!(fixture.live_content().await, before);
        if content == Content::Kept {
            fixture.until_not_deleted_event().await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_dropped_container_stays_until_the_child_that_was_let_go_in_it_is_deleted() {
    for_each_case(LAYOUTS, async |layout| {
        let fixture = Fixture::new(layout, Content::Kept, "InPlace").await;
        let before = fixture.live_content().await;
        fixture.desire(&[]).await;
        fixture.assert_container_stays().await;
        fixture.until_not_deleted_event().await;
        fixture.until_content_is_let_go().await;

        // The object is no child any more, so a new process has only the cluster to tell it what the container holds.
        fixture.world.start(&[]);
        run_one_sync(&fixture.world, &fixture.parent).await;
        fixture.assert_container_stays().await;
        assert_eq!(fixture.live_container().await.unwrap().pointer(OWNERS), None);
        assert_eq!(uid(&fixture.live_content().await), uid(&before));

        fixture.inside.delete(kind(&fixture.content), "volume").await;
        fixture.until_container_is_deleted().await;
    })
    .await;
}

/// Deletes the parent of a container that holds a kept child, and asserts that both stay and that an Event says so.
async fn assert_container_outlives_its_parent(layout: Layout, propagation: &str, is_boathook_down: bool) {
    let fixture = Fixture::new(layout, Content::Kept, "InPlace").await;
    let Fixture { world, parent, .. } = &fixture;
    let before = fixture.live_content().await;
    let is_its_ledger = |revision: &Value| revision["metadata"]["labels"]["boathook/parent"] == uid(parent);
    let has_ledger = async || world.within("kube-system").list("ControllerRevision").await.iter().any(is_its_ledger);
    assert!(has_ledger().await);
    // The garbage collector follows owner references whether Boathook runs or not.
    assert_eq!(fixture.live_container().await.unwrap().pointer(OWNERS), None);

    if is_boathook_down {
        world.kill();
    }
    world.delete_with(kind(parent), name(parent), propagation).await;
    if is_boathook_down {
        world.start(&[]);
    }
    world.until_gone(kind(parent), name(parent)).await;
    world.until_gone("ConfigMap", "bystander").await;
    fixture.assert_container_stays().await;
    fixture.until_not_deleted_event().await;

    // The ledger goes last, so Boathook deletes nothing after this.
    until("the ledger is gone", async || !has_ledger().await).await;
    fixture.assert_container_stays().await;
    assert_eq!(uid(&fixture.live_content().await), uid(&before));
}

#[tokio::test]
async fn a_container_that_holds_a_kept_child_outlives_its_parent() {
    for_each_case(combinations(&LAYOUTS, &["Background", "Foreground"]), async |(layout, propagation)| {
        assert_container_outlives_its_parent(layout, propagation, false).await;
    })
    .await;
}

#[tokio::test]
async fn a_container_that_holds_a_kept_child_outlives_a_parent_that_is_deleted_while_boathook_is_down() {
    for_each_case(LAYOUTS, async |layout| {
        assert_container_outlives_its_parent(layout, "Background", true).await;
    })
    .await;
}

#[tokio::test]
async fn a_container_that_holds_a_kept_child_is_not_recreated() {
    for_each_case(LAYOUTS, async |layout| {
        let fixture = Fixture::new(layout, Content::Kept, "Recreate").await;
        let container = fixture.live_container().await.unwrap();
        let content = fixture.live_content().await;
        fixture.desire(&[&labelled(fixture.container.clone(), json!({"tier": "gold"})), &fixture.content]).await;
        fixture.assert_container_stays().await;
        let parts = ["Warning NotRecreated", &fixture.container_title()];
        until_event_about(&fixture.world, &fixture.parent, &parts).await;
        assert_eq!(fixture.live_container().await.unwrap()["metadata"]["labels"], container["metadata"]["labels"]);
        assert_eq!(uid(&fixture.live_content().await), uid(&content));
    })
    .await;
}

#[tokio::test]
async fn a_container_that_holds_no_kept_child_goes_with_its_parent() {
    for_each_case(LAYOUTS, async |layout| {
        let fixture = Fixture::new(layout, Content::Ordinary, "InPlace").await;
        fixture.assert_container_stays().await;
        fixture.world.delete(kind(&fixture.parent), name(&fixture.parent)).await;
        fixture.until_container_is_deleted().await;
    })
    .await;
}
