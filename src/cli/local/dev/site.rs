//! Where `dev` runs: in a sandbox, which gets the folder's objects, or in a real cluster, which gets none.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tokio::time::Instant;

use super::clusters::Clusters;
use super::options::Options;
use super::plane::Plane;
use crate::api::controller::ControllerKind;
use crate::cli::output::{printable, quoted};
use crate::cluster::{Api, Cluster, Discovery};
use crate::controller::{Declaration, Settings};
use crate::files::kinds::Kinds;
use crate::files::{Document, Folder, text};
use crate::manager::Manager;
use crate::object::{Key, Namespaces};

const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

pub enum Site {
    Local(Box<Local>),
    Remote(Remote),
}

pub struct Local {
    main: Plane,
    clusters: Clusters,
    /// By kind and key.
    applied: HashMap<(String, Key), Value>,
    is_announced: bool,
}

pub struct Remote {
    api: Arc<Api>,
    namespace: String,
    checked: Instant,
}

impl Site {
    pub async fn open(options: &Options, folder: &Folder) -> Result<(Self, Api)> {
        if options.connection.context.is_some() {
            let (api, namespace) = options.connection.open().await?;
            let site = Self::Remote(Remote { api: api.clone(), namespace, checked: Instant::now() });
            site.admit(folder).await?;
            return Ok((site, Api::clone(&api)));
        }
        let (main, mut clusters) = tokio::try_join!(Plane::start(folder, options), Clusters::start(folder, options))?;
        clusters.serve_namespace(&main, "default").await?;
        let api = main.api.clone();
        let local = Local { main, clusters, applied: HashMap::new(), is_announced: false };
        Ok((Self::Local(Box::new(local)), api))
    }

    pub fn manager(&self, cluster: &Arc<Cluster>, settings: Settings) -> Arc<Manager> {
        Arc::new(match self {
            Self::Local(_) => Manager::new(cluster.clone(), settings),
            Self::Remote(Remote { namespace, .. }) => Manager::idle(
                cluster.clone(),
                Settings { namespaces: Namespaces::only([namespace.clone()]), ..settings },
            ),
        })
    }

    pub fn announce(&mut self) {
        match self {
            Self::Local(local) => {
                let pods =
                    if local.main.has_fake_nodes() { "only seem to run" } else { "stay Pending without --fake-ready" };
                println!("The sandbox is ready. It has no nodes, so Pods {pods}. To use kubectl with it:\n");
                println!("    export KUBECONFIG={}\n", quoted(&local.main.sandbox.kubeconfig()));
                local.clusters.announce();
                local.is_announced = true;
            }
            Self::Remote(Remote { namespace, .. }) => {
                println!(
                    "Syncing the parents in the namespace {namespace}. No file is applied: use kubectl for that.\n"
                );
            }
        }
    }

    /// Fails if the folder's controllers must not run here.
    pub async fn admit(&self, folder: &Folder) -> Result<()> {
        let Self::Remote(remote) = self else { return Ok(()) };
        let discovery = Discovery::new(remote.api.clone());
        for (document, controller) in folder.controllers().zip(declarations(folder)?) {
            let spec = controller.resolve(&discovery).await.with_context(|| document.at("spec"))?;
            let is_confined = spec.parents.iter().all(|kind| kind.resource.namespaced);
            ensure!(is_confined, "the parents of {controller} have no namespace, so -n cannot confine it");
        }
        remote.ensure_alone(folder).await
    }

    pub async fn apply(&mut self, folder: &Folder, manager: &Manager) -> Result<()> {
        match self {
            Self::Local(local) => local.apply(folder).await,
            Self::Remote(_) => declarations(folder).map(|controllers| manager.give(controllers)),
        }
    }

    /// Fails if the controllers must stop.
    pub async fn check(&mut self, folder: &Folder) -> Result<()> {
        match self {
            Self::Local(local) => local.main.sandbox.check().and_then(|()| local.clusters.check()),
            Self::Remote(remote) if remote.checked.elapsed() < RECHECK_INTERVAL => Ok(()),
            Self::Remote(remote) => {
                remote.checked = Instant::now();
                remote.ensure_alone(folder).await
            }
        }
    }

    pub fn pods_stay_pending(&self) -> bool {
        matches!(self, Self::Local(local) if !local.main.has_fake_nodes())
    }

    /// Whether Pods or claims are about to change.
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::Local(local) if local.main.is_busy() || local.clusters.is_busy())
    }
}

impl Local {
    async fn apply(&mut self, folder: &Folder) -> Result<()> {
        let identity =
            |it: &Document| (it.kind().to_owned(), Key::new(text(&it.value["metadata"]["namespace"]), it.name()));
        // A renamed controller would fight its old self. Its children stay, as does any other object that left the files.
        for (kind, key) in Vec::from_iter(self.applied.keys().cloned()) {
            let Some(controllers) = ControllerKind::ALL.into_iter().find(|it| it.name() == kind) else { continue };
            if folder.controllers().all(|it| (it.kind(), it.name()) != (&kind, key.name())) {
                let resource = controllers.resource();
                if let Some(old) = self.main.api.get(&resource, &Key::new("", key.name())).await? {
                    // The delete names no resourceVersion, since the controller's status may be written at any moment.
                    self.main.api.delete(&resource, &old.without_version()).await?;
                }
                self.applied.remove(&(kind, key));
            }
        }
        let kinds = Kinds::new(&folder.objects);
        for document in folder.objects.iter().filter(|object| !folder.leaves_out(object)) {
            if self.applied.get(&identity(document)) != Some(&document.value) {
                self.apply_one(folder, &kinds, document).await?;
                self.applied.insert(identity(document), document.value.clone());
            }
        }
        Ok(())
    }

    async fn apply_one(&mut self, folder: &Folder, kinds: &Kinds, document: &Document) -> Result<()> {
        let (kind, name) = (document.kind(), document.name());
        let of_group = kinds.of_version(document.api_version());
        // A kustomization is written for a real cluster, and may have a ServiceMonitor or a Certificate for the hook.
        if of_group.is_empty() && folder.source.kustomization.is_some() {
            eprintln!("warning: {}", printable(&format!("{kind} {name} is skipped, since the files lack its CRD")));
            return Ok(());
        }
        // The folder may have the Secret of a real cluster, which must not get the sandbox's children.
        if self.clusters.writes_secret_like(document) {
            eprintln!("warning: {}", printable(&format!("Secret {name} is skipped, since --cluster writes it")));
            return Ok(());
        }
        let namespace = text(&document.value["metadata"]["namespace"]);
        if !namespace.is_empty() && of_group.iter().any(|resource| resource.kind == kind && resource.namespaced) {
            self.provide_namespace(namespace).await.with_context(|| document.at("metadata.namespace"))?;
        }
        self.clusters.share(document).await?;
        match self.main.sandbox.apply_files([document]).await {
            Err(error) if of_group.is_empty() => {
                bail!("{error:#}. Correct its apiVersion, add its CRD to the folder, or move it to a subfolder")
            }
            applied => applied?,
        }
        if self.is_announced {
            println!("{} changed: applied {kind} {name}", document.file().display());
        }
        Ok(())
    }

    /// Creates a namespace that the files take for granted, such as that of the hook's own Deployment.
    async fn provide_namespace(&mut self, name: &str) -> Result<()> {
        if self.main.provide_namespace(name).await? {
            println!("created the Namespace {name}, which the files use and do not have");
        }
        self.clusters.serve_namespace(&self.main, name).await
    }
}

impl Remote {
    async fn ensure_alone(&self, folder: &Folder) -> Result<()> {
        for local in declarations(folder)? {
            for kind in ControllerKind::ALL {
                let name = local.name();
                let deployed = Declaration::get(&self.api, kind, name).await;
                let kind = kind.name();
                let deployed =
                    deployed.with_context(|| format!("cannot tell whether the {kind} {name} is deployed"))?;
                ensure!(
                    deployed.is_none_or(|deployed| deployed.object.is_paused()),
                    "the {kind} {name} is deployed, and the two would fight. Pause it for all namespaces with:\n  \
                     kubectl annotate {kind} {name} boathook/paused=true"
                );
            }
        }
        Ok(())
    }
}

fn declarations(folder: &Folder) -> Result<Vec<Declaration>> {
    folder.controllers().map(|controller| Declaration::from_files(controller, &folder.objects)).collect()
}
