//! How many lists and watches the caches cost.

use std::collections::BTreeMap;

use futures::future::join_all;

use crate::drop_in::related::{gadgets, until_related, with_customize};
use crate::support::program::BOATHOOK;
use crate::support::*;

/// The query of each list of this resource since `mark`.
fn lists(world: &World, plural: &str, mark: usize) -> Vec<String> {
    let requests = world.proxy.since(mark).into_iter().filter(|it| it.path.ends_with(plural));
    let lists = requests.filter(|it| it.is_list() && !it.is_continued_list() && !it.is_version_check());
    lists.map(|it| it.query).collect()
}

#[tokio::test]
async fn controllers_share_one_watch_per_type() {
    let world = World::new().await;
    let controller = world
        .composite_object(json!({"childResources": [rule("v1/configmaps", "InPlace"), rule("gadgets", "InPlace")]}));
    for number in 0..20 {
        world
            .create(patched(controller.clone(), json!({"metadata": {"name": format!("{}-{number}", world.name)}})))
            .await;
    }
    world.start_program(BOATHOOK.as_ref(), &[]);
    until("all have started", async || world.log().matches("Started controller").count() == 20).await;
    let watches = || {
        let mut counts = BTreeMap::<String, u32>::new();
        let requests = Vec::from_iter(world.proxy.since(0).into_iter().filter(|request| request.is_watch()));
        // Over HTTP/1.1, a watch is followed by the next after 15 s at the earliest.
        let requests = requests.iter().filter(|request| (request.at - requests[0].at).as_secs() < 15).cloned();
        requests.for_each(|request| *counts.entry(request.path).or_default() += 1);
        Vec::from_iter(counts.into_values())
    };
    until("five types are watched", async || watches().len() == 5).await;
    assert_eq!(watches(), [1; 5]);
}

#[tokio::test]
async fn a_decorator_with_an_annotation_selector_lists_its_targets_once() {
    let world = World::new().await;
    let selector = json!({"annotationSelector": {"matchAnnotations": {"decorate": "yes"}}});
    world.decorator(json!({"resources": [world.target("things", selector)]})).await;
    world.named_thing("plain", json!({})).await;
    world.thing(json!({})).await;
    world.annotate("Thing", "p", "decorate", "yes").await;
    world.start(&[]);
    world.settle().await;
    assert_eq!(lists(&world, "/things", 0).len(), 1);
}

#[tokio::test]
async fn newly_related_objects_cost_what_is_needed_and_no_list_of_the_type() {
    // Those that are picked are most of their namespace, or a small part of it.
    for (others, expected_lists, expected_gets) in [(10, 1, 0), (400, 0, 110)] {
        let world = with_customize("v1", "v1").await;
        let picked = Vec::from_iter((100..210).map(|number| format!("picked-{number}")));
        let labels = json!({"pick": "me"});
        join_all(picked.iter().map(|name| world.create(labelled(gadget(name, json!({})), labels.clone())))).await;
        for number in 0..others {
            world.create(gadget(&format!("other-{number}"), json!({}))).await;
        }
        world.thing(json!({"related": [gadgets(json!({"names": ["other-0"]}))]})).await;
        until_related(&world, &["other-0"]).await;

        let mark = world.proxy.mark();
        world.edit(json!({"related": [gadgets(json!({"labelSelector": {"matchLabels": labels}}))]})).await;
        until_related(&world, &Vec::from_iter(picked.iter().map(String::as_str))).await;
        let lists = lists(&world, "/gadgets", mark);
        assert!(lists.len() == expected_lists && lists.iter().all(|it| it.contains("pick%3Dme")), "{lists:?}");
        assert_eq!(world.proxy.since(mark).iter().filter(|it| it.path.contains("/gadgets/")).count(), expected_gets);
    }
}
