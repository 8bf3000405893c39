//! The flags that `dev`, `render` and `test` share: where the objects are, and where the hook is.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use url::Url;

use crate::cli::flags::hook_url;
use crate::files::{self, Document, Folder, FolderSource};
use crate::hook::http::Endpoint;
use crate::net;
use crate::sandbox::HookProcess;

/// How the objects of a controller folder are found. Each command has the folder itself as an argument.
#[derive(Args)]
pub struct FolderFlags {
    /// Take the objects from this kustomization, by running `kubectl kustomize`. It is also the default for DIR
    #[arg(long, short, value_name = "DIR")]
    kustomize: Option<PathBuf>,
    /// Only this controller: NAME, cc/NAME or dec/NAME. A line of the Procfile that has its name starts its hook
    #[arg(long, value_name = "NAME")]
    controller: Option<String>,
}

impl FolderFlags {
    pub fn has_kustomization(&self) -> bool {
        self.kustomize.is_some()
    }

    /// Fails if neither a folder nor `-k` was given.
    pub fn source(&self, dir: Option<&PathBuf>) -> Result<FolderSource> {
        let path = dir.or(self.kustomize.as_ref()).context("give a controller's folder or file, or -k")?;
        FolderSource::new(path, self.kustomize.clone(), self.controller.clone())
    }

    /// Reads a folder that must have all the controllers.
    pub fn read(&self, dir: Option<&PathBuf>) -> Result<Folder> {
        let folder = self.source(dir)?.read()?;
        self.pick(&folder.objects)?;
        Ok(folder)
    }

    /// The controllers to run. It warns if their hooks are on several servers, since one server answers for all here.
    pub fn pick<'a>(&self, objects: &'a [Document]) -> Result<Vec<&'a Document>> {
        let controllers = files::controllers(objects, self.controller.as_deref())?;
        let servers = BTreeSet::from_iter(controllers.iter().filter_map(|controller| sync_server(controller)));
        if servers.len() > 1 {
            let servers = Vec::from_iter(servers).join(" and ");
            eprintln!(
                "warning: the controllers call {servers}, but here they all call one hook. If they have different \
                 hooks, pick one with --controller"
            );
        }
        Ok(controllers)
    }
}

/// The `host:port` of a controller's sync hook.
fn sync_server(controller: &Document) -> Option<String> {
    let spec = controller.controller_spec()?;
    let hook = spec.hooks()?.sync.as_ref()?;
    let endpoint = Endpoint::new(hook.webhook.as_ref()?, hook.version, &[]).ok()?;
    Some(format!("{}:{}", endpoint.url.host()?, net::port(&endpoint.url)))
}

#[derive(Args)]
pub struct HookFlag {
    /// Use this server, which is running already, instead of the Procfile. Each hook keeps its own path
    #[arg(long, value_name = "URL", value_parser = hook_url)]
    pub hook_url: Option<Url>,
}

/// The server that answers for all web hooks. A folder whose hooks are all scripts has none.
#[derive(Default)]
pub struct HookServer {
    pub url: Option<Url>,
    /// `None` if the user runs the server.
    pub process: Option<HookProcess>,
}

impl HookFlag {
    /// The process may not be listening yet.
    pub async fn start(&self, folder: &Folder) -> Result<HookServer> {
        if self.hook_url.is_some() || !folder.has_web_hooks() {
            return Ok(HookServer { url: self.hook_url.clone(), process: None });
        }
        let process = HookProcess::start(folder).await?;
        Ok(HookServer { url: Some(process.url().clone()), process: Some(process) })
    }

    pub async fn start_and_wait(&self, folder: &Folder) -> Result<HookServer> {
        let mut server = self.start(folder).await?;
        if let Some(process) = &mut server.process {
            process.ready().await?;
        }
        Ok(server)
    }
}
