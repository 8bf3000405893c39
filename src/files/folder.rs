//! A controller folder: YAML files, a hook, and a Procfile if that is a web hook. One file can take the place of the
//! YAML files.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::disk::{ensure_exists, folder_of, is_manifest};
use super::{Document, kustomization, procfile};

/// Where a folder's parts are, as the command line gives them.
#[derive(Clone)]
pub struct FolderSource {
    /// The folder with the Procfile and `tests`. The manifests are there too, unless `file` or `kustomization` is set.
    pub dir: PathBuf,
    /// The one manifest that was given instead of a folder. It is in `dir`.
    pub file: Option<PathBuf>,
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
    /// `path` is a folder or a manifest.
    pub fn new(path: &Path, kustomization: Option<PathBuf>, controller: Option<String>) -> Result<Self> {
        ensure_exists(path)?;
        if path.is_dir() {
            return Ok(Self { dir: path.into(), file: None, kustomization, controller });
        }
        let name = path.display();
        ensure!(kustomization.is_none(), "{name} is not a folder: with -k, give the folder that it is in");
        ensure!(is_manifest(path), "{name} is no manifest: give the folder that it is in, or a controller's YAML file");
        Ok(Self { dir: folder_of(path).into(), file: Some(path.into()), kustomization, controller })
    }

    pub fn read(&self) -> Result<Folder> {
        let dir = self.dir.display();
        let mut objects = match &self.kustomization {
            Some(kustomization) => kustomization::kustomized(kustomization)?,
            None => super::objects(std::slice::from_ref(self.file.as_ref().unwrap_or(&self.dir)))?,
        };
        objects.sort_by_key(|object| (!object.is_definition(), object.kind() != "Namespace"));
        if objects.iter().all(|object| object.controller_kind().is_none()) {
            const CONTROLLER: &str = "a CompositeController or a DecoratorController";
            match &self.kustomization {
                Some(other) => {
                    bail!("the kustomization in {} lacks {CONTROLLER}: add one to its resources", other.display())
                }
                None if let Some(file) = &self.file => {
                    bail!("{} lacks {CONTROLLER}: give the file that has one, or its folder", file.display())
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

    /// Whether a controller that is to run has a web hook, and so needs a process to call.
    pub fn has_web_hooks(&self) -> bool {
        self.controllers().any(Document::has_web_hooks)
    }

    /// The shell command that starts the hook.
    pub fn hook_command(&self) -> Result<String> {
        let controller = self.source.controller.as_deref().and_then(|name| name.rsplit('/').next());
        procfile::command(&self.source.dir, controller)
    }
}
