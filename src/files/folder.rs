//! A controller folder: YAML files, a hook, and a Procfile that starts the hook.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::disk::ensure_exists;
use super::{Document, kustomization, procfile};

/// Where a folder's parts are, as the command line gives them.
#[derive(Clone)]
pub struct FolderSource {
    /// The folder with the Procfile and `tests`. The manifests are there too, unless `kustomization` is set.
    pub dir: PathBuf,
    /// The value of `-k`.
    pub kustomization: Option<PathBuf>,
    /// The value of `--controller`.
    pub controller: Option<String>,
}

pub struct Folder {
    pub source: FolderSource,
    /// In the order in which to apply them: CRDs, then Namespaces, then the rest.
    pub objects: Vec<Document>,
}

impl FolderSource {
    pub fn read(&self) -> Result<Folder> {
        let dir = self.dir.display();
        ensure_exists(&self.dir)?;
        ensure!(self.dir.is_dir(), "{dir} is not a folder: give the folder that it is in");
        let mut objects = match &self.kustomization {
            Some(kustomization) => kustomization::kustomized(kustomization)?,
            None => super::objects(std::slice::from_ref(&self.dir))?,
        };
        objects.sort_by_key(|object| (!object.is_definition(), object.kind() != "Namespace"));
        if objects.iter().all(|object| object.controller_kind().is_none()) {
            const CONTROLLER: &str = "a CompositeController or a DecoratorController";
            match &self.kustomization {
                Some(other) => {
                    bail!("the kustomization in {} lacks {CONTROLLER}: add one to its resources", other.display())
                }
                None if kustomization::is_in(&self.dir) => {
                    bail!("no file directly in {dir} has {CONTROLLER}. To follow its kustomization, give -k {dir}")
                }
                None => bail!(
                    "no file directly in {dir} has {CONTROLLER}. For files in subfolders, list them in a \
                     kustomization and give -k. `boathook init` writes a new folder"
                ),
            }
        }
        Ok(Folder { source: self.clone(), objects })
    }
}

impl Folder {
    /// The controllers to run: all of them, or those that `--controller` names.
    pub fn controllers(&self) -> impl Iterator<Item = &Document> {
        self.objects.iter().filter(|object| object.controller_kind().is_some() && !self.leaves_out(object))
    }

    /// Whether `object` is a controller other than the one that `--controller` names.
    pub fn leaves_out(&self, object: &Document) -> bool {
        let is_another = |wanted: &String| !object.is_controller_called(wanted);
        object.controller_kind().is_some() && self.source.controller.as_ref().is_some_and(is_another)
    }

    /// The shell command that starts the hook.
    pub fn hook_command(&self) -> Result<String> {
        let controller = self.source.controller.as_deref().and_then(|name| name.rsplit('/').next());
        procfile::command(&self.source.dir, controller)
    }
}
