//! Children that a hook first asks for by `generateName`.

use crate::support::*;

pub fn nameless() -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "job-"}, "data": {"k": "first"}})
}

/// Wants `spec.count` children. It names those that it observes, and asks for the rest by `generateName`.
pub fn naming_what_it_observes(call: &Call) -> Value {
    let data = json!({"k": call.spec()["value"].as_str().unwrap_or("first")});
    let named = call.children().map(|child| config_map(name(child), data.clone()));
    let count = call.spec()["count"].as_u64().unwrap_or(1) as usize;
    let children = Value::from_iter(named.chain(std::iter::repeat_with(nameless)).take(count));
    json!({"children": children, "status": {"seen": call.children().count()}})
}

#[tokio::test]
async fn each_is_created_once_and_is_a_child_like_any_other_once_the_hook_names_it() {
    let world = World::with_composite(json!({})).await;
    world.hook.answer(naming_what_it_observes);
    world.thing(json!({"count": 2})).await;
    world.until_has("Thing", "p", "/status/seen", 2).await;
    world.settle().await;
    let names = Vec::from_iter(world.hook.last().children().map(|child| name(child).to_owned()));
    assert!(names.iter().all(|name| name.starts_with("job-") && name.len() == "job-12345".len()), "{names:?}");

    world.edit(json!({"value": "second"})).await;
    for name in &names {
        world.until_has("ConfigMap", name, "/data/k", "second").await;
    }
}
