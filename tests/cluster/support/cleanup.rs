//! Removes the controllers and parents of a test that has ended.
//!
//! Each Boathook process lists these kinds in all namespaces when it starts. If the objects stayed on the shared
//! server, the cost of the suite would grow with the square of the number of tests.

use http::Method;
use serde_json::{Value, json};

use super::client::{Access, Client, MERGE_PATCH};
use super::objects::name;

/// Starts removing a world's controllers and parents, and returns at once. The removal runs on its own thread and
/// runtime, since the test's runtime ends with the test.
pub fn remove_in_background(access: Access, world_name: String) {
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        // Errors are ignored: if the test started its own API server, that server has stopped by now.
        _ = runtime.block_on(remove(&Client::new(&access, &world_name), &world_name));
    });
}

/// Deletes the controllers and parents that have the world's label, and strips their finalizers, since no Boathook
/// process is left to do so. The garbage collector then deletes the children.
async fn remove(client: &Client, world_name: &str) -> reqwest::Result<()> {
    let no_finalizers = json!({"metadata": {"finalizers": null}}).to_string();
    for kind in ["CompositeController", "DecoratorController", "Thing", "Gadget", "Realm"] {
        let ours = format!("{}?labelSelector=test={world_name}", client.collection(kind));
        let reply = client.request(Method::DELETE, &ours).send().await?.bytes().await?;
        let deleted: Value = serde_json::from_slice(&reply).unwrap_or_default();
        let objects = deleted["items"].as_array().into_iter().flatten();
        for terminating in objects.filter(|object| object["metadata"]["finalizers"].is_array()) {
            let patch = client.request(Method::PATCH, &client.path(kind, name(terminating)));
            patch.header("content-type", MERGE_PATCH).body(no_finalizers.clone()).send().await?;
        }
    }
    Ok(())
}
