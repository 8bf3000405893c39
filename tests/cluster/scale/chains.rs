//! Long chains of `depends-on`.

use crate::support::*;

const LINKS: usize = 100;

fn link_name(number: usize) -> String {
    format!("c{number:03}")
}

/// ConfigMaps that each depend on the one before.
fn chain(value: &str) -> Vec<Value> {
    let link = |number: usize| config_map(&link_name(number), json!({"value": value, "ready": "yes"}));
    let later = (1..LINKS).map(|number| after(link(number), &format!("ConfigMap/{}", link_name(number - 1))));
    [link(0)].into_iter().chain(later).collect()
}

async fn world_for(setup: Setup) -> World {
    let rule = rule_with("v1/configmaps", "InPlace", json!({"readyWhen": "@.data.ready == 'yes'"}));
    setup.world(json!([rule]), json!({})).await
}

async fn until_count(world: &World, value: &str, count: usize) {
    let has_the_value = |child: &&Value| child["data"]["value"] == value;
    let is_reached = async || world.list("ConfigMap").await.iter().filter(has_the_value).count() == count;
    until(&format!("{count} links have the value {value}"), is_reached).await;
}

/// The links in the order in which they were written or deleted since `mark`.
fn written_links(world: &World, mark: usize) -> Vec<String> {
    let writes = world.child_writes(mark).into_iter();
    writes.filter_map(|write| Some(write.split_once("configmaps/")?.1.to_owned())).collect()
}

#[tokio::test]
async fn links_that_are_ready_at_once_are_taken_in_order_and_in_few_syncs() {
    let in_order = Vec::from_iter((0..LINKS).map(link_name));
    for setup in [Setup::ALL[1], Setup::ALL[2]] {
        let world = world_for(setup).await;
        world.thing(json!({"children": chain("1")})).await;
        until_count(&world, "1", LINKS).await;
        assert!(world.hook.calls().len() < LINKS / 4, "{} calls", world.hook.calls().len());
        world.settle().await;

        let (calls, mark) = (world.hook.calls().len(), world.proxy.mark());
        world.edit(json!({"children": chain("2")})).await;
        until_count(&world, "2", LINKS).await;
        assert_eq!(written_links(&world, mark), in_order);
        assert!(world.proxy.since(mark).iter().filter(|it| it.is_dry_run()).count() <= 2 * LINKS);

        let mark = world.proxy.mark();
        world.edit(json!({"children": []})).await;
        until_count(&world, "2", 0).await;
        assert_eq!(written_links(&world, mark), Vec::from_iter(in_order.iter().rev().cloned()));
        assert!(world.hook.calls().len() - calls < LINKS / 2, "{} calls", world.hook.calls().len() - calls);
    }
}

#[tokio::test]
async fn a_link_that_needs_time_stops_the_links_behind_it() {
    let world = world_for(Setup::PLAIN).await;
    let mut links = chain("1");
    links[40]["data"]["ready"] = "no".into();
    world.thing(json!({"children": links})).await;
    until_count(&world, "1", 41).await;
    world.settle().await;
    until_count(&world, "1", 41).await;
    let message = Setup::PLAIN.until_ready_reason(&world, "ChildrenNotReady").await.unwrap();
    assert_contains(&message, &[&link_name(40)]);

    world.edit(json!({"children": chain("1")})).await;
    until_count(&world, "1", LINKS).await;
    world.patch("ConfigMap", &link_name(50), json!({"metadata": {"finalizers": ["example.com/slow"]}})).await;
    world.settle().await;
    world.delete("Thing", "p").await;
    until("the slow link is being deleted", async || {
        world.get("ConfigMap", &link_name(50)).await["metadata"]["deletionTimestamp"].is_string()
    })
    .await;
    world.until_idle().await;
    until_count(&world, "1", 51).await;
    world.patch("ConfigMap", &link_name(50), json!({"metadata": {"finalizers": null}})).await;
    until_count(&world, "1", 0).await;
}

#[tokio::test]
async fn a_hook_that_reads_its_dependencies_sees_each_before_the_next_is_written() {
    const LINKS: usize = 20;
    let world = world_for(Setup::PLAIN).await;
    world.answer_children(|call| {
        let mut links = chain("1");
        links.truncate(LINKS);
        for (number, link) in links.iter_mut().enumerate().skip(1) {
            let before = &call.body["children"]["ConfigMap.v1"][link_name(number - 1)];
            link["data"]["before"] = before["metadata"]["uid"].as_str().unwrap_or("unknown").into();
        }
        links.into()
    });
    world.thing(json!({})).await;
    until_count(&world, "1", LINKS).await;
    world.settle().await;
    assert_eq!(world.child_writes(0), ["POST configmaps"; LINKS]);
}

#[tokio::test]
async fn a_late_link_that_is_never_updated_is_written_only_after_the_hook_has_seen_its_dependency() {
    const READER: usize = 12;
    let world = Setup::PLAIN.world(json!([rule("v1/configmaps", "OnDelete")]), json!({})).await;
    world.answer_children(|call| {
        let mut links = chain("1");
        links.truncate(READER + 1);
        let before = &call.body["children"]["ConfigMap.v1"][link_name(READER - 1)];
        links[READER]["data"]["before"] = before["metadata"]["uid"].as_str().unwrap_or("unknown").into();
        links.into()
    });
    world.thing(json!({})).await;
    let reader = world.until_exists("ConfigMap", &link_name(READER)).await;
    assert_eq!(reader["data"]["before"], uid(&world.get("ConfigMap", &link_name(READER - 1)).await));
}
