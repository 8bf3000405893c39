//! A sandbox with the kinds that the tests use.

use std::path::Path;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use boathook::api::crds;
use boathook::sandbox::Sandbox;
use boathook::sandbox::binaries::ControlPlane;
use serde_json::{Value, json};

use super::client::{Access, Client, text};
use super::objects::{definition, object};
use super::until;

/// The Kubernetes release of `remote`. It must differ from that of the other servers, so a run on 1.30 chooses another.
pub fn remote_version() -> String {
    std::env::var("BOATHOOK_TEST_REMOTE_VERSION").unwrap_or_else(|_| "1.30.3".into())
}

pub struct Server {
    pub sandbox: Sandbox,
    pub access: Access,
}

/// For all tests that do not disturb others. It ends with the process.
pub fn shared() -> &'static Server {
    static SERVER: LazyLock<Server> = LazyLock::new(|| start_for_ever(Server::start));
    &SERVER
}

/// For the fault schedules. They start the controller hundreds of times, and each start would list all that other
/// tests have left on the shared server.
pub fn for_faults() -> &'static Server {
    static SERVER: LazyLock<Server> = LazyLock::new(|| start_for_ever(Server::start));
    &SERVER
}

/// For children in other clusters. It has another Kubernetes version, and none of Boathook's CRDs.
pub fn remote() -> &'static Server {
    static SERVER: LazyLock<Server> = LazyLock::new(|| {
        start_for_ever(async || {
            let mut sandbox =
                Sandbox::start_with(ControlPlane::of_version(&remote_version()).await.unwrap()).await.unwrap();
            sandbox.apply_all(&[definition("Gadget", json!({}))]).await.unwrap();
            sandbox.start_controller_manager().await.unwrap();
            Server::of(sandbox).await
        })
    });
    &SERVER
}

/// On a runtime of its own, since that of a test ends with the test.
fn start_for_ever(start: impl AsyncFnOnce() -> Server + Send + 'static) -> Server {
    std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(start())).join().unwrap()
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
        Self::of(sandbox).await
    }

    async fn of(sandbox: Sandbox) -> Self {
        let access = access(&sandbox.kubeconfig()).await;
        Self { sandbox, access: Access { account_token: powerful_account(&access).await, ..access } }
    }
}

pub async fn access(kubeconfig: &Path) -> Access {
    let config: Value = serde_json::from_slice(&std::fs::read(kubeconfig).unwrap()).unwrap();
    let cluster = &config["clusters"][0]["cluster"];
    let ca = BASE64_STANDARD.decode(text(&cluster["certificate-authority-data"])).unwrap();
    let token = text(&config["users"][0]["user"]["token"]).to_owned();
    let access = Access {
        url: text(&cluster["server"]).to_owned(),
        ca,
        token,
        account_token: String::new(),
        kinds: Default::default(),
    };
    let client = Client::new(&access, "");
    for group in client.fetch("/apis").await.unwrap()["groups"].as_array().unwrap() {
        client.discover(text(&group["preferredVersion"]["groupVersion"])).await;
    }
    // Last, since another group has an Event too.
    client.discover("v1").await;
    access
}

/// Creates a ServiceAccount that may do anything, and returns its token. Unlike `system:masters`, it is subject to
/// priority and fairness, as Boathook is in a real cluster.
async fn powerful_account(access: &Access) -> String {
    let (client, name) = (Client::new(access, "default"), "controller-under-test");
    let group = "rbac.authorization.k8s.io";
    let binding = json!({
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}],
    });
    client.create(object("v1", "ServiceAccount", name, json!({}))).await;
    client.create(object(&format!("{group}/v1"), "ClusterRoleBinding", name, binding)).await;
    let account = client.with_token(client.token(name).await);
    until("the account has its rights", async || account.fetch(&account.collection("Secret")).await.is_ok()).await;
    account.access.token
}
