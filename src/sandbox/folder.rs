//! A controller folder: YAML files, a hook, and a Procfile that starts the hook.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::api::controller::ControllerKind;
use crate::object::yaml;

pub struct Folder {
    pub dir: PathBuf,
    pub hook_command: String,
    objects: Vec<(PathBuf, Value)>,
}

impl Folder {
    pub fn read(dir: &Path) -> Result<Self> {
        let entries = fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))?;
        let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        files.retain(|file| is_manifest(file));
        files.sort();
        let mut objects = Vec::new();
        for file in files {
            let found = yaml::objects(&read(&file)?).with_context(|| file.display().to_string())?;
            objects.extend(found.into_iter().map(|object| (file.clone(), object)));
        }
        // Namespaces before what is in them.
        objects.sort_by_key(|(_, object)| object["kind"] != "Namespace");
        let procfile = dir.join("Procfile");
        let hook_command = web_command(&read(&procfile)?);
        let hook_command = hook_command.with_context(|| format!("{} has no `web:` line", procfile.display()))?;
        let folder = Self { dir: dir.to_owned(), hook_command, objects };
        ensure!(
            folder.controllers() > 0,
            "no YAML file in {} has a CompositeController or a DecoratorController",
            dir.display()
        );
        Ok(folder)
    }

    pub fn controllers(&self) -> usize {
        let is_controller = |object: &Value| ControllerKind::ALL.iter().any(|kind| object["kind"] == kind.name());
        self.objects().filter(|(_, object)| is_controller(object)).count()
    }

    pub fn definitions(&self) -> impl Iterator<Item = (&Path, &Value)> {
        self.all().filter(|(_, object)| is_definition(object))
    }

    /// All but the definitions.
    pub fn objects(&self) -> impl Iterator<Item = (&Path, &Value)> {
        self.all().filter(|(_, object)| !is_definition(object))
    }

    fn all(&self) -> impl Iterator<Item = (&Path, &Value)> {
        self.objects.iter().map(|(file, object)| (file.as_path(), object))
    }
}

fn is_definition(object: &Value) -> bool {
    object["kind"] == "CustomResourceDefinition"
}

/// Hidden files are editors' and tools' own.
fn is_manifest(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let stem = name.strip_suffix(".yaml").or(name.strip_suffix(".yml"));
    stem.is_some_and(|stem| !stem.starts_with('.') && !matches!(stem, "kustomization" | "pnpm-lock"))
}

fn read(file: &Path) -> Result<String> {
    fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}

fn web_command(procfile: &str) -> Option<String> {
    let mut entries =
        procfile.trim_start_matches('\u{feff}').split(['\r', '\n']).filter_map(|line| line.split_once(':'));
    let (_, command) = entries.find(|(name, command)| name.trim() == "web" && !command.trim().is_empty())?;
    Some(command.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_web_line_is_found_however_the_file_was_saved() {
        for text in ["web: run a:b", "\u{feff}web:run a:b\r\n", "# web: no\nworker: x\n  web :\trun a:b  \n"] {
            assert_eq!(web_command(text).as_deref(), Some("run a:b"), "{text:?}");
        }
        assert_eq!(web_command("web:\nwebsite: x"), None);
    }
}
