//! `boathook init DIR`: a controller folder from the starters.

mod names;

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use names::Names;

use crate::cli::output::{print, quoted};

#[derive(Args)]
#[command(
    after_help = "Examples:\n  boathook init notes --lang script\n  boathook init notes --lang python\n  boathook init databases --lang go --kind Database --group platform.example.com"
)]
pub struct Options {
    /// The folder to write into. No file in it is overwritten
    dir: PathBuf,
    /// The hook's language
    #[arg(long, value_name = "LANGUAGE")]
    lang: Language,
    /// The kind of the parents, whose schema is written too
    #[arg(long, default_value = names::KIND, value_parser = names::kind)]
    kind: String,
    /// The API group of that kind, such as platform.example.com
    #[arg(long, default_value = names::GROUP, value_parser = names::group)]
    group: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Language {
    /// JavaScript that Boathook runs itself, with no server to deploy
    Script,
    Python,
    Node,
    Go,
    Rust,
}

/// The name and the content of each file.
type Files = Vec<(&'static str, &'static str)>;

macro_rules! from_hooks {
    ($folder:literal: $($name:literal),*) => {
        vec![$(($name, include_str!(concat!("../../../../hooks/", $folder, $name)))),*]
    };
}

/// The files of a new folder.
struct Starter {
    /// These get the user's kind and group in the place of the starter's.
    named: Vec<(&'static str, String)>,
    /// These are written as they are.
    verbatim: Files,
}

impl Language {
    fn starter(self) -> Starter {
        match self {
            Self::Script => Starter::new(
                from_hooks!("script/": "controller.yaml", "namespace.yaml", "kustomization.yaml"),
                from_hooks!("script/": "hook.js", "boathook.d.ts", "jsconfig.json"),
            ),
            Self::Python => {
                Starter::with_server("python", "3.13-alpine", from_hooks!("python/": "Procfile", "hook.py"))
            }
            Self::Node => Starter::with_server("node", "22-alpine", from_hooks!("node/": "Procfile", "hook.mjs")),
            Self::Go => {
                Starter::with_server("golang", "1.25-alpine", from_hooks!("go/": "Procfile", "go.mod", "main.go"))
            }
            Self::Rust => {
                // These are symbolic links, since `cargo package` leaves out every folder that has a Cargo.toml.
                let files = vec![
                    ("Procfile", include_str!("rust-procfile")),
                    ("Cargo.lock", include_str!("rust-lock")),
                    ("Cargo.toml", include_str!("rust-manifest")),
                    ("main.rs", include_str!("rust-main")),
                ];
                Starter::with_server("rust", "1.95-slim", files)
            }
        }
    }
}

impl Starter {
    /// Adds the sample and the test case, which all starters share.
    fn new(named: Files, verbatim: Files) -> Self {
        let named = named.into_iter().chain(from_hooks!("": "sample.yaml", "tests/new-note.yaml"));
        Self { named: named.map(|(name, content)| (name, content.into())).collect(), verbatim }
    }

    /// The starter for a web hook, which `image` runs from the files in `hook`.
    fn with_server(image: &str, tag: &str, hook: Files) -> Self {
        let names = Vec::from_iter(hook.iter().map(|(name, _)| *name)).join(", ");
        let kustomization = format!(
            "apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The hook's URL in controller.yaml has this name too.
namespace: notes
resources: [crd.yaml, controller.yaml, deploy]
images:
  - {{name: runtime, newName: {image}, newTag: {tag}}}
configMapGenerator:
  - name: hook
    files: [{names}]
"
        );
        let deployment = from_hooks!("": "deploy/hook.yaml", "deploy/kustomization.yaml");
        let mut starter = Self::new(from_hooks!("": "crd.yaml", "controller.yaml"), [hook, deployment].concat());
        starter.named.push(("kustomization.yaml", kustomization));
        starter
    }
}

pub fn run(Options { dir, lang, kind, group }: &Options) -> Result<()> {
    let Starter { named, verbatim } = lang.starter();
    let new_names = Names::new(kind, group)?;
    let named = named.iter().map(|(name, content)| (new_names.fill_in(name), new_names.fill_in(content)));
    let verbatim = verbatim.into_iter().map(|(name, content)| (name.to_owned(), content.to_owned()));
    let files = Vec::from_iter(verbatim.chain(named));

    let existing = files.iter().map(|(name, _)| &**name).filter(|name| dir.join(name).symlink_metadata().is_ok());
    let existing = Vec::from_iter(existing).join(", ");
    ensure!(
        existing.is_empty(),
        "nothing was written, since {} already has {existing}: give a new folder",
        dir.display()
    );
    for folder in files.iter().filter_map(|(name, _)| Some(dir.join(name.split_once('/')?.0))) {
        fs::create_dir_all(&folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
    }
    for (name, content) in files {
        let file = dir.join(name);
        let written = File::create_new(&file).and_then(|mut file| file.write_all(content.as_bytes()));
        written.with_context(|| format!("cannot write {}", file.display()))?;
    }
    let dir = quoted(dir);
    print(&format!(
        "Wrote a controller that keeps the text of each {kind} in a ConfigMap. Next:\n\n    boathook test {dir}\n    boathook dev {dir}\n"
    ))
}
