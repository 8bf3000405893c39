//! The controller under test, as a process.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use boathook::sandbox::process::{Scratch, Tethered};
use serde_json::json;

pub const BOATHOOK: &str = env!("CARGO_BIN_EXE_boathook");

/// Boathook, unless the tests are pointed at another program that takes the same flags.
pub fn under_test() -> PathBuf {
    std::env::var_os("BOATHOOK_TEST_PROGRAM").map_or(BOATHOOK.into(), PathBuf::from)
}

pub struct Program {
    process: Tethered,
    command: Command,
    dir: Scratch,
}

/// Writes a kubeconfig without credentials, whose only context is `test`.
pub fn kubeconfig(dir: &Path, server: &str) -> PathBuf {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": server}}],
        "users": [{"name": "test", "user": {}}],
    });
    fs::write(dir.join("kubeconfig"), kubeconfig.to_string()).unwrap();
    dir.join("kubeconfig")
}

impl Program {
    /// Those of `flags` that begin with `OTEL_` are variables.
    pub fn start(path: &Path, server: &str, flags: &[String]) -> Self {
        let (dir, mut command) = (Scratch::new().unwrap(), Tethered::command(path));
        let (variables, flags): (Vec<_>, Vec<_>) = flags.iter().partition(|flag| flag.starts_with("OTEL_"));
        command.arg("--kubeconfig").arg(kubeconfig(dir.path(), server));
        command.env_clear().envs(variables.iter().filter_map(|variable| variable.split_once('=')));
        command.args(["--metrics-address=0", "--health-probe-bind-address=0", "--client-go-qps=-1"]).args(flags);
        Self::spawn(command, dir)
    }

    /// `command` comes from `Tethered::command`.
    pub fn spawn(mut command: Command, dir: Scratch) -> Self {
        let process = Tethered::spawn(command.stderr(File::create(dir.path().join("log")).unwrap())).unwrap();
        Self { process, command, dir }
    }

    /// Restarts the process if it was killed, as a kubelet would.
    pub fn revive(&mut self) {
        if let Some(status) = self.exit_status() {
            assert_eq!(status.code(), None, "the process ended by itself");
            self.process = Tethered::spawn(&mut self.command).unwrap();
        }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.process.exit_status()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }
}
