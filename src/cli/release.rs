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
    let (mut gaps, mut count) = (catalog.gaps.clone(), 0);
    // A parent's kind can be watched. Discovery omits `patch` while a CRD is being deleted, although patches work.
    for resource in catalog.supporting(&["list", "watch"]).filter(|it| it.namespaced || namespace.is_empty()) {
        let held =
            api.list_where(resource, &scope, |object| finalizers.iter().any(|it| object.has_finalizer(it))).await;
        for parent in
            held.map_err(|error| gaps.push(format!("cannot list {}: {error}", resource.plural))).unwrap_or_default()
        {
            let label = printable(&format!("{} {}", resource.kind, parent.key()));
            if options.dry_run {
                print(&format!("would release {label}\n"))?;
            } else {
                ensure_deleted(&api, &kinds, name).await?;
                match release(&api, resource, parent, &finalizers).await {
                    Ok(()) => print(&format!("released {label}\n"))?,
                    Err(error) => gaps.push(format!("cannot release {label}: {error:#}")),
                }
            }
            count += 1;
        }
    }
    ensure!(gaps.is_empty(), "some parents may still be held:\n{}", gaps.join("\n"));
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

async fn release(api: &Api, resource: &Resource, mut parent: Object, finalizers: &[String]) -> Result<()> {
    for _ in 0..TRIES {
        let kept: Vec<_> = parent.finalizers().filter(|name| !finalizers.iter().any(|it| it == name)).collect();
        // The version keeps this from undoing what others did to the list meanwhile.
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
