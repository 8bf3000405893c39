//! `boathook release CONTROLLER`: lets the parents of a deleted controller go.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::json;

use super::connection::Connection;
use super::output::{print, printable};
use crate::api::controller::ControllerKind;
use crate::cluster::{Api, Catalog, Scope};
use crate::controller::Declaration;
use crate::object::{Object, Resource, is_dns_name};

const TRIES: u32 = 5;

#[derive(Args)]
#[command(
    after_help = "Without -n, every namespace is searched.\n\nExample:\n  boathook release ordered-set --dry-run"
)]
pub struct Options {
    /// The controller's name, or cc/NAME or dec/NAME for one kind only
    controller: String,
    /// Only print what would be released
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(options: Options) -> Result<()> {
    let (api, _) = options.connection.open().await?;
    let catalog = Catalog::fetch(&api).await?;
    let (kinds, name) = match options.controller.split_once('/') {
        None => (ControllerKind::ALL.to_vec(), &*options.controller),
        Some((alias, name)) => {
            let kind = ControllerKind::ALL.into_iter().find(|kind| kind.is_called(alias));
            (vec![kind.with_context(|| format!("{alias:?} is no kind of controller: use cc or dec"))?], name)
        }
    };
    ensure!(is_dns_name(name), "{name:?} is not the name of a controller");
    ensure_deleted(&api, &kinds, name).await?;
    let finalizers: Vec<_> = kinds.iter().flat_map(|kind| kind.finalizers(name)).collect();

    // The controller's spec is gone, so its parents may be of any kind.
    let namespace = options.connection.namespace.unwrap_or_default();
    let scope = Scope { metadata_only: true, ..Scope::within(&namespace) };
    let mut failures = catalog.gaps.clone();
    let mut count = 0;
    let is_held = |object: &Object| finalizers.iter().any(|finalizer| object.has_finalizer(finalizer));
    // A parent's kind can be watched. Discovery omits `patch` while a CRD is being deleted, although patches work.
    let resources = catalog.supporting(&["list", "watch"]);
    for resource in resources.filter(|resource| resource.namespaced || namespace.is_empty()) {
        let held = match api.list_where(resource, &scope, is_held).await {
            Ok(held) => held,
            Err(error) => {
                failures.push(format!("cannot list {}: {error}", resource.plural));
                continue;
            }
        };
        for parent in held {
            let label = printable(&format!("{} {}", resource.kind, parent.key()));
            if options.dry_run {
                print(&format!("would release {label}\n"))?;
            } else {
                ensure_deleted(&api, &kinds, name).await?;
                match release(&api, resource, parent, &finalizers).await {
                    Ok(()) => print(&format!("released {label}\n"))?,
                    Err(error) => failures.push(format!("cannot release {label}: {error:#}")),
                }
            }
            count += 1;
        }
    }
    ensure!(failures.is_empty(), "some parents may still be held:\n{}", failures.join("\n"));
    if count == 0 {
        eprintln!("No object has a finalizer of {name}.");
    }
    Ok(())
}

async fn ensure_deleted(api: &Api, kinds: &[ControllerKind], name: &str) -> Result<()> {
    for kind in kinds {
        let found = Declaration::get(api, *kind, name).await.context("cannot tell whether the controller exists")?;
        ensure!(found.is_none(), "the {} {name} exists, and its finalizers are its own to remove", kind.name());
    }
    Ok(())
}

/// Removes `finalizers` from a parent, and retries after a conflict.
async fn release(api: &Api, resource: &Resource, mut parent: Object, finalizers: &[String]) -> Result<()> {
    for _ in 0..TRIES {
        let kept: Vec<_> = parent.finalizers().filter(|name| !finalizers.iter().any(|ours| ours == name)).collect();
        // A merge patch replaces the whole list. The resourceVersion keeps it from undoing another writer's change.
        let version = parent.fields()?.get::<serde_json::Value>("metadata")?["resourceVersion"].take();
        let patch = json!({"metadata": {"resourceVersion": version, "finalizers": kept}});
        match api.merge_patch(resource, parent.key(), &patch).await {
            Err(error) if error.is_conflict() => {}
            Err(error) if !error.is_gone() => return Err(error.into()),
            _ => return Ok(()),
        }
        let Some(newer) = api.get(resource, parent.key()).await? else { return Ok(()) };
        parent = newer;
    }
    bail!("it keeps changing")
}
