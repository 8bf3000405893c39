//! A sandbox with the kinds that the tests use.

use std::path::Path;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use boathook::api::crds;
use boathook::sandbox::Sandbox;
use serde_json::{Value, json};

use super::client::{Access, Client, text};
use super::objects::definition;

pub struct Server {
    pub sandbox: Sandbox,
    pub access: Access,
}

/// For all tests that do not disturb others. It ends with the process.
pub fn shared() -> &'static Server {
    static SERVER: LazyLock<Server> = LazyLock::new(|| {
        std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(Server::start())).join().unwrap()
    });
    &SERVER
}

impl Server {
    pub async fn start() -> Self {
        let mut server = Self::without_controllers().await;
        server.sandbox.start_controller_manager().await.unwrap();
        server
    }

    pub async fn without_controllers() -> Self {
        let sandbox = Sandbox::start().await.unwrap();
        let mut definitions = crds::all();
        definitions.extend([definition("Thing", json!({})), definition("Gadget", json!({}))]);
        definitions.push(definition("Realm", json!({"scope": "Cluster"})));
        sandbox.apply_all(&definitions).await.unwrap();
        let access = access(&sandbox.kubeconfig()).await;
        Self { sandbox, access }
    }
}

pub async fn access(kubeconfig: &Path) -> Access {
    let config: Value = serde_json::from_slice(&std::fs::read(kubeconfig).unwrap()).unwrap();
    let cluster = &config["clusters"][0]["cluster"];
    let ca = BASE64_STANDARD.decode(text(&cluster["certificate-authority-data"])).unwrap();
    let token = text(&config["users"][0]["user"]["token"]).to_owned();
    let access = Access { url: text(&cluster["server"]).to_owned(), ca, token, kinds: Default::default() };
    let client = Client::new(&access, "");
    for group in client.fetch("/apis").await.unwrap()["groups"].as_array().unwrap() {
        client.discover(text(&group["preferredVersion"]["groupVersion"])).await;
    }
    // Last, since another group has an Event too.
    client.discover("v1").await;
    access
}
