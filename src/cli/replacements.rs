//! What `diff -f` runs in the place of the cluster's controllers: controllers, ConfigMaps with scripts, or one module.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::controller::Declaration;
use crate::files::{self, Document};

#[derive(Default)]
pub struct Replacements {
    /// Whether any file was given.
    pub is_given: bool,
    documents: Vec<Document>,
    /// The controllers among `documents`.
    controllers: Vec<Declaration>,
    /// JavaScript files that were named on their own.
    modules: Vec<PathBuf>,
}

impl Replacements {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let (modules, manifests): (Vec<_>, Vec<_>) = paths.iter().cloned().partition(|path| files::is_module(path));
        let documents = files::objects(&manifests)?;
        let controllers = files::controllers(&documents, None)?.into_iter();
        let controllers = controllers.map(|it| Declaration::from_files(it, &documents)).collect::<Result<_>>()?;
        Ok(Self { is_given: !paths.is_empty(), documents, controllers, modules })
    }

    /// The controllers that the files change: those that they have, and those `stored` ones whose scripts they have.
    /// `wanted` is the value of `--controller`.
    pub fn changed_controllers(&self, stored: &[Declaration], wanted: Option<&str>) -> Result<Vec<Declaration>> {
        let mut all = self.controllers.clone();
        for controller in stored.iter().filter(|stored| !self.controllers.iter().any(|it| it.is_same_as(stored))) {
            let local_scripts = files::scripts_for(controller.spec().ok().as_ref(), &self.documents)?;
            all.push(Declaration { local_scripts, ..controller.clone() });
        }
        for module in &self.modules {
            replace_module(module, all.iter_mut().filter(|it| wanted.is_none_or(|name| it.is_called(name))))?;
        }
        let mut changed = Vec::from_iter(all.drain(..self.controllers.len()));
        changed.extend(all.into_iter().filter(|controller| !controller.local_scripts.is_empty()));
        ensure!(
            !self.is_given || !changed.is_empty(),
            "the files have no controller, and no ConfigMap with a controller's script: give its file or folder to -f"
        );
        Ok(changed)
    }
}

/// Gives `module`, and the modules beside it, to the one controller that has a script under a key of that name.
fn replace_module<'a>(module: &Path, controllers: impl Iterator<Item = &'a mut Declaration>) -> Result<()> {
    let modules = files::modules_around(module)?;
    let its_config_map = |controller: &Declaration| {
        let spec = controller.spec().ok()?;
        let reference =
            spec.script_references().find(|it| module.file_name().is_some_and(|name| name == it.entry()))?;
        Some(reference.config_map())
    };
    let mut users = Vec::from_iter(controllers.filter_map(|it| Some((its_config_map(it)?, it))));
    match &mut users[..] {
        [(config_map, controller)] => _ = controller.local_scripts.insert(config_map.clone(), modules),
        [] => bail!(
            "no controller has a configMapRef whose key is the name of {}: give its manifest to -f",
            module.display()
        ),
        _ => bail!("several controllers have a script called like {}: name one with --controller", module.display()),
    }
    Ok(())
}
