//! The Lease of a shard. During an upgrade, replicas of two releases must find each other through these Leases.

use k8s_openapi::jiff::Timestamp;

use super::fixtures::Release;
use super::snapshot::{without_assigned_fields, without_server_fields};
use crate::support::*;

const FILE: &str = "shard-lease.json";
const MEMBERS: &str = "boathook/members";

fn start_shard(world: &World) {
    world.start(&["--sharding", "--leader-election-namespace", &world.name]);
}

pub async fn capture(release: &Release) {
    let world = World::new().await;
    start_shard(&world);
    let lease = eventually("the shard lists itself as the only member", async || {
        let leases = world.list("Lease").await;
        let lists_itself = |lease: &&Value| lease["metadata"]["annotations"][MEMBERS] == name(lease);
        leases.iter().find(lists_itself).cloned().ok_or(format!("{leases:?}"))
    })
    .await;
    let lease = without_server_fields(world.get("Lease", name(&lease)).await);
    // The holder is the host name of the machine that captures.
    assert!(lease["spec"]["holderIdentity"].is_string());
    release.write(FILE, &patched(lease, json!({"spec": {"holderIdentity": "host-name"}})));
}

/// Plays the release's replica: renews its Lease and publishes `members`. Returns the other replica's Lease.
async fn renew(world: &World, stored: &Value, members: &str) -> Option<Value> {
    let now = format!("{:.6}", Timestamp::now());
    let patch = json!({"metadata": {"annotations": {MEMBERS: members}}, "spec": {"renewTime": now}});
    world.patch("Lease", name(stored), patch).await;
    world.list("Lease").await.into_iter().find(|lease| name(lease) != name(stored))
}

fn assert_same_form(new: &Value, stored: &Value) {
    assert_eq!(new["metadata"]["labels"], stored["metadata"]["labels"]);
    assert_eq!(keys(&new["metadata"]["annotations"]), keys(&stored["metadata"]["annotations"]));
    assert_eq!(keys(&new["spec"]), keys(&stored["spec"]));
    assert_eq!(new["spec"]["leaseDurationSeconds"], stored["spec"]["leaseDurationSeconds"]);
    for lease in [new, stored] {
        let group = text(&lease["metadata"]["labels"]["boathook/shard-group"]);
        let suffix = name(lease).strip_prefix(&format!("{group}-"));
        assert!(suffix.is_some_and(|suffix| suffix.parse::<uuid::Uuid>().is_ok()), "{lease:#}");
    }
}

#[tokio::test]
async fn a_shard_waits_for_a_stored_member_and_writes_a_lease_of_the_same_form() {
    for release in Release::all() {
        let world = World::new().await;
        world.composite(json!({})).await;
        // Member names are random. With so many parents, the new member is all but certain to get one.
        for number in 0..30 {
            world.named_thing(&format!("p{number}"), json!({})).await;
        }
        let stored = world.create(placed(without_assigned_fields(release.read(FILE)), &world.name)).await;
        let stored_members = text(&stored["metadata"]["annotations"][MEMBERS]);
        start_shard(&world);

        let new = eventually("the new member lists the stored one", async || {
            let new = renew(&world, &stored, stored_members).await.ok_or("it has no Lease")?;
            let members = text(&new["metadata"]["annotations"][MEMBERS]).to_owned();
            if members.contains(name(&stored)) { Ok(new) } else { Err(members) }
        })
        .await;
        assert_same_form(&new, &stored);
        let mut both = [name(&new), name(&stored)];
        both.sort_unstable();
        let both = both.join(",");
        assert_eq!(new["metadata"]["annotations"][MEMBERS], both);

        // The stored member has not listed the new member yet, so the new member must not sync.
        let mark = world.proxy.mark();
        until("the new member has renewed its Lease five times", async || {
            renew(&world, &stored, stored_members).await;
            world.proxy.since(mark).iter().filter(|request| request.brief().starts_with("PATCH leases/")).count() >= 5
        })
        .await;
        assert_eq!(world.hook.calls().len(), 0);

        until("the new member syncs a parent", async || {
            renew(&world, &stored, &both).await;
            !world.hook.calls().is_empty()
        })
        .await;
    }
}
