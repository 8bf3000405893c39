//! `boathook dev` as a process, with a client for its sandbox.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use boathook::sandbox::binaries;
use boathook::sandbox::process::{Scratch, Tethered};

use super::client::Client;
use super::command::{self, Output};
use super::program::{BOATHOOK, under_test};
use super::{build_patience, eventually, eventually_within, server};

pub struct Dev {
    process: Tethered,
    dir: Scratch,
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Installs kubectl and the toolchain that the Procfile names, if the machine lacks them.
pub async fn provide_toolchain(command: &mut Command, folder: &Path) {
    let procfile = fs::read_to_string(folder.join("Procfile")).unwrap_or_default();
    let mut path = format!("{}:{}", Path::new(BOATHOOK).parent().unwrap().display(), std::env::var("PATH").unwrap());
    for (program, package) in [("node", "nodejs=22"), ("go", "go-nocgo"), ("python3", "python=3.12"), ("jq", "jq")] {
        if procfile.contains(&format!(" {program} ")) && which::which(program).is_err() {
            path = format!("{}:{path}", binaries::install(&[package]).await.unwrap().display());
        }
    }
    if which::which("kubectl").is_err() {
        path = format!("{}:{path}", binaries::install(&[command::KUBECTL]).await.unwrap().display());
    }
    command.env("PATH", path);
    // One folder for the hooks in Rust, so that their dependencies are built once.
    command.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("hooks"));
}

/// A copy of a folder of the repository, with `edit` applied to the text of one file.
pub fn copy_of(folder: &str, file: &str, edit: impl Fn(String) -> String) -> Scratch {
    let copy = Scratch::new().unwrap();
    for entry in fs::read_dir(in_repository(folder)).unwrap().flatten().filter(|entry| entry.path().is_file()) {
        let text = fs::read_to_string(entry.path()).unwrap();
        fs::write(copy.path().join(entry.file_name()), if entry.file_name() == file { edit(text) } else { text })
            .unwrap();
    }
    copy
}

/// A folder with these files, by their paths in it.
pub fn folder_of(files: &[(&str, &str)]) -> Scratch {
    let folder = Scratch::new().unwrap();
    for (path, text) in files {
        let file = folder.path().join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    folder
}

/// Runs a command in a controller folder, with no cluster.
pub async fn run_in(folder: &Path, line: &str, input: &str) -> Output {
    let mut command = command::command(under_test(), line, None);
    provide_toolchain(command.as_std_mut(), folder).await;
    command::run(command.current_dir(folder), input).await
}

pub fn rewrite(file: &Path, old: &str, new: &str) {
    let text = fs::read_to_string(file).unwrap();
    assert!(text.contains(old), "{} has no {old:?}", file.display());
    fs::write(file, text.replace(old, new)).unwrap();
}

impl Dev {
    pub async fn start(folder: &Path, flags: &[&str]) -> Self {
        let (dir, mut command) = (Scratch::new().unwrap(), Tethered::command(under_test()));
        provide_toolchain(&mut command, folder).await;
        // Were this read or written, the test would show it.
        fs::write(dir.path().join("users-kubeconfig"), "not a kubeconfig").unwrap();
        command.arg("dev").arg(folder).args(flags).env("KUBECONFIG", dir.path().join("users-kubeconfig"));
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(dir.path().join(name)).unwrap());
        Self { process: Tethered::spawn(command.stdout(stdout).stderr(stderr)).unwrap(), dir }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// `stdout`, `stderr` or `users-kubeconfig`.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.dir.path().join(name)).unwrap()
    }

    pub async fn until_printed(&self, stream: &str, part: &str) -> String {
        let find = async || Some(self.read(stream)).filter(|text| text.contains(part)).ok_or(String::new());
        eventually(&format!("dev prints {part:?}"), find).await
    }

    pub async fn inspector(&self) -> String {
        let stdout = self.until_printed("stdout", "inspector is at ").await;
        stdout.split_once("inspector is at ").unwrap().1.lines().next().unwrap().to_owned()
    }

    /// Waits until `dev` has printed the path of its kubeconfig. It may download and build first.
    pub async fn kubeconfig(&mut self) -> PathBuf {
        eventually_within(build_patience(), "dev prints its kubeconfig", async || {
            let stdout = self.read("stdout");
            if let Some(path) = stdout.split('\'').nth(1) {
                return Ok(path.into());
            }
            assert_eq!(self.process.exit_status(), None, "{}", self.read("stderr"));
            Err(stdout)
        })
        .await
    }

    pub async fn client(&mut self) -> Client {
        Client::new(&server::access(&self.kubeconfig().await).await, "default")
    }

    /// Waits until `dev` has ended. It may download and build first.
    pub async fn exit_status(&mut self) -> ExitStatus {
        let ended = async || self.process.exit_status().ok_or("it still runs".to_owned());
        eventually_within(build_patience(), "dev ends", ended).await
    }
}

impl Drop for Dev {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\n{}", self.read("stdout"), self.read("stderr"));
        }
    }
}
