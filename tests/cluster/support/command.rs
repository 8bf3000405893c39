//! Runs a command to its end: one of Boathook's, kubectl or helm.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use boathook::sandbox::binaries;
use boathook::sandbox::process::Scratch;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::client::Client;
use super::program::{BOATHOOK, kubeconfig};
use super::proxy::Proxy;
use super::{World, build_patience, within};

/// The package that has kubectl.
pub const KUBECTL: &str = "kubernetes-client=1.34.3";

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}\n{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn fails_with(self, cause: &str) {
        assert!(self.code != 0 && self.stderr.contains(cause), "expected {cause:?}: {self:#?}");
    }
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

pub async fn run(command: &mut Command, input: &str) -> Output {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let feed = async move { stdin.write_all(input.as_bytes()).await };
    let what = format!("{:?} ends", command.as_std().get_program());
    let (_, output) = within(build_patience(), &what, futures::future::join(feed, child.wait_with_output())).await;
    let output = output.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Output { code: output.status.code().unwrap(), stdout, stderr }
}

/// In the repository, with the words of `line` as arguments, and with no cluster but the one given.
pub fn command(program: impl AsRef<Path>, line: &str, kubeconfig: Option<&Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.args(line.split_whitespace()).current_dir(env!("CARGO_MANIFEST_DIR"));
    command.env("KUBECONFIG", kubeconfig.unwrap_or("/no-kubeconfig".as_ref()));
    command.env("KUBECACHEDIR", kubeconfig.map_or(std::env::temp_dir(), |file| file.with_file_name("cache")));
    command
}

pub async fn boathook(line: &str, input: &str) -> Output {
    run(&mut command(BOATHOOK, line, None), input).await
}

pub async fn installed(package: &str, program: &str) -> PathBuf {
    binaries::install(&[package]).await.unwrap().join(program)
}

pub async fn kubectl(kubeconfig: Option<&Path>, line: &str, input: &str) -> Output {
    run(&mut command(installed(KUBECTL, "kubectl").await, line, kubeconfig), input).await
}

impl World {
    /// As an administrator, in this namespace. Returns the writes that it made too.
    pub async fn boathook_writing(&self, line: &str) -> (Output, Vec<String>) {
        self.boathook_as(self, line, "").await
    }

    /// `boathook_writing` with the rights of `user`, and with `input` on stdin.
    pub async fn boathook_as(&self, user: &Client, line: &str, input: &str) -> (Output, Vec<String>) {
        let (dir, proxy) = (Scratch::new().unwrap(), Proxy::start(user.clone()).await);
        let line = format!("{line} -n {}", self.name);
        let output = run(&mut command(BOATHOOK, &line, Some(&kubeconfig(dir.path(), proxy.url()))), input).await;
        let writes = proxy.since(0).into_iter().filter(|it| it.method != "GET" && !it.is_dry_run());
        (output, writes.map(|it| it.brief()).collect())
    }

    pub async fn boathook(&self, line: &str) -> Output {
        self.boathook_writing(line).await.0
    }

    pub async fn kubectl(&self, line: &str, input: &str) -> Output {
        kubectl(Some(&self.kubeconfig), line, input).await
    }
}
