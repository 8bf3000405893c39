//! A controller folder: YAML files, a hook, and a Procfile that starts the hook.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Document;

pub struct Folder {
    pub dir: PathBuf,
    /// In the order in which to apply them: CRDs, then Namespaces, then the rest.
    pub objects: Vec<Document>,
}

impl Folder {
    pub fn read(dir: &Path) -> Result<Self> {
        ensure!(dir.is_dir(), "{} is not a folder", dir.display());
        let mut objects = super::objects(&[dir.to_owned()])?;
        objects.sort_by_key(|object| (!object.is_definition(), object.kind() != "Namespace"));
        let folder = Self { dir: dir.to_owned(), objects };
        let has_controller = folder.controllers().next().is_some();
        ensure!(has_controller, "no file in {} has a CompositeController or a DecoratorController", dir.display());
        Ok(folder)
    }

    pub fn controllers(&self) -> impl Iterator<Item = &Document> {
        self.objects.iter().filter(|object| object.controller_kind().is_some())
    }

    /// The shell command on the Procfile's `web:` line.
    pub fn hook_command(&self) -> Result<String> {
        let procfile = self.dir.join("Procfile");
        web_command(&super::read(&procfile)?).with_context(|| format!("{} has no `web:` line", procfile.display()))
    }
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
