//! Removes the controllers and parents of a test that has ended.
//!
//! Each controller process lists them in all namespaces when it starts. If they stayed on the shared server, the
//! cost of the suite would grow with the square of the number of tests.

use http::Method;
use serde_json::{Value, json};

use super::client::{Access, Client, MERGE_PATCH};
use super::objects::name;

/// Returns at once. The work has a thread and a runtime of its own, since those of the test end with the test.
pub fn remove_in_background(access: Access, world: String) {
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        // A failure is no fault of the test: a server of its own has ended with it.
        _ = runtime.block_on(remove(&Client::new(&access, &world), &world));
    });
}

/// The garbage collector takes the children.
async fn remove(client: &Client, world: &str) -> reqwest::Result<()> {
    let no_finalizers = json!({"metadata": {"finalizers": null}}).to_string();
    for kind in ["CompositeController", "DecoratorController", "Thing", "Gadget", "Realm"] {
        let ours = format!("{}?labelSelector=test={world}", client.collection(kind));
        let reply = client.request(Method::DELETE, &ours).send().await?.bytes().await?;
        let deleted: Value = serde_json::from_slice(&reply).unwrap_or_default();
        let objects = deleted["items"].as_array().into_iter().flatten();
        for held in objects.filter(|object| object["metadata"]["finalizers"].is_array()) {
            let patch = client.request(Method::PATCH, &client.path(kind, name(held)));
            patch.header("content-type", MERGE_PATCH).body(no_finalizers.clone()).send().await?;
        }
    }
    Ok(())
}
