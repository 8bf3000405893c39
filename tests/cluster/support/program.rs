//! The controller under test, as a process.

use std::fs::{self, File};
use std::net::TcpListener;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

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
    /// When the present process was started.
    pub started: Instant,
    /// The port on loopback where the process serves its metrics, if it does.
    pub metrics_port: Option<u16>,
}

/// Writes a kubeconfig without credentials, whose only context is `test`.
pub fn kubeconfig(dir: &Path, server: &str) -> PathBuf {
    let kubeconfig = super::kubeconfig::document(json!({"server": server}), json!({}));
    fs::write(dir.join("kubeconfig"), kubeconfig.to_string()).unwrap();
    dir.join("kubeconfig")
}

/// The value of `--metrics-address` among `flags`, in any of Go's spellings.
fn metrics_address(flags: &[&String]) -> Option<String> {
    let mut words = flags.iter().flat_map(|flag| flag.splitn(2, '='));
    words.find(|word| word.trim_start_matches('-') == "metrics-address")?;
    words.next().map(str::to_owned)
}

/// A free port below the range from which the kernel picks ports.
///
/// The suite starts hundreds of processes. With ports that the kernel picks, another socket would now and then take
/// one before its process has bound it.
pub fn spare_port() -> u16 {
    const PORTS: Range<usize> = 10_000..30_000;
    // The random start keeps two runs on one machine apart.
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(..PORTS.len()).into());
    PORTS
        .map(|_| (PORTS.start + NEXT.fetch_add(1, Ordering::Relaxed) % PORTS.len()) as u16)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("no port is free")
}

impl Program {
    /// Those of `flags` that begin with a capital letter are variables.
    pub fn start(path: &Path, server: &str, flags: &[String]) -> Self {
        let (dir, mut command) = (Scratch::new().unwrap(), Tethered::command(path));
        let (variables, flags): (Vec<_>, Vec<_>) = flags.iter().partition(|flag| flag.starts_with(char::is_uppercase));
        command.arg("--kubeconfig").arg(kubeconfig(dir.path(), server));
        command.env_clear().envs(variables.iter().filter_map(|variable| variable.split_once('=')));
        let address = metrics_address(&flags).unwrap_or_else(|| format!("127.0.0.1:{}", spare_port()));
        command.arg(format!("--metrics-address={address}"));
        command.args(["--health-probe-bind-address=0", "--client-go-qps=-1"]).args(flags);
        let metrics_port = address.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
        Self { metrics_port, ..Self::spawn(command, dir) }
    }

    /// `command` comes from `Tethered::command`.
    pub fn spawn(mut command: Command, dir: Scratch) -> Self {
        let started = Instant::now();
        let process = Tethered::spawn(command.stderr(File::create(dir.path().join("log")).unwrap())).unwrap();
        Self { process, command, dir, started, metrics_port: None }
    }

    /// Restarts the process if it was killed, as a kubelet would.
    pub fn revive(&mut self) {
        if let Some(status) = self.exit_status() {
            assert_eq!(status.code(), None, "the process ended by itself");
            self.started = Instant::now();
            self.process = Tethered::spawn(&mut self.command).unwrap();
        }
    }

    /// Starts `boathook serve` on a free port, and returns it with its URL once it listens.
    pub async fn serve(arguments: &[&str]) -> (Self, String) {
        let mut command = Tethered::command(BOATHOOK);
        command.args(["serve", "--port=0"]).args(arguments);
        let server = Self::spawn(command, Scratch::new().unwrap());
        let url = super::eventually("it listens", async || {
            let log = server.log();
            log.split_once(" on ").and_then(|it| it.1.strip_suffix('\n')).map(String::from).ok_or(log.clone())
        })
        .await;
        (server, url)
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

/// The processes that `parent` has started as the runners of its scripts, and that still run. Linux only.
pub fn runners_of(parent: u32) -> Vec<u32> {
    let is_its_runner = |id: &u32| {
        let read = |file: &str| std::fs::read_to_string(format!("/proc/{id}/{file}")).unwrap_or_default();
        read("status").contains(&format!("\nPPid:\t{parent}\n")) && read("cmdline").contains("script-runner")
    };
    let ids =
        std::fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    ids.filter(is_its_runner).collect()
}
