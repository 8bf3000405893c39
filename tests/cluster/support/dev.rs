//! `boathook dev` as a process, with a client for its sandbox.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use boathook::sandbox::binaries;
use boathook::sandbox::process::{Scratch, Tethered};

use super::client::Client;
use super::program::BOATHOOK;
use super::server;

pub struct Dev {
    process: Tethered,
    dir: Scratch,
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Installs the toolchain that the Procfile names, if the machine lacks it.
pub async fn provide_toolchain(command: &mut Command, folder: &Path) {
    let procfile = fs::read_to_string(folder.join("Procfile")).unwrap_or_default();
    for (program, package) in [("node", "nodejs=22"), ("go", "go-nocgo"), ("python3", "python=3.12")] {
        if procfile.starts_with(&format!("web: {program} ")) && which::which(program).is_err() {
            let (installed, path) = (binaries::install(&[package]).await.unwrap(), std::env::var("PATH").unwrap());
            command.env("PATH", format!("{}:{path}", installed.display()));
        }
    }
    // One folder for the hooks in Rust, so that their dependencies are built once.
    command.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("hooks"));
}

impl Dev {
    pub async fn start(folder: &Path, flags: &[&str]) -> Self {
        let (dir, mut command) = (Scratch::new().unwrap(), Tethered::command(BOATHOOK));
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

    /// `dev` has its own limits on downloads and builds, and ends when it meets one.
    pub async fn kubeconfig(&mut self) -> PathBuf {
        loop {
            if let Some(path) = self.read("stdout").split('\'').nth(1) {
                return path.into();
            }
            assert_eq!(self.process.exit_status(), None, "{}", self.read("stderr"));
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub async fn client(&mut self) -> Client {
        Client::new(&server::access(&self.kubeconfig().await).await, "default")
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        loop {
            match self.process.exit_status() {
                Some(status) => return status,
                None => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

impl Drop for Dev {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\n{}", self.read("stdout"), self.read("stderr"));
        }
    }
}
