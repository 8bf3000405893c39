//! Processes and folders that do not outlive us.
//!
//! Each has a small shell beside it that reads a pipe from us. The kernel closes that pipe however we
//! end, SIGKILL included, and the shell then cleans up.

use std::ffi::OsStr;
use std::fs::Permissions;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// Runs its arguments as a program, and kills the process group when stdin closes.
const KILL_GROUP_ON_EOF: &str =
    r#"exec 3<&0; (read _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-"#;
/// Removes the folder `$1` when stdin closes. It tries twice, since a dying process may still write there.
const REMOVE_FOLDER_ON_EOF: &str = r#"read _; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;

/// A process in a group of its own. Dropping it kills the group.
pub struct Tethered(Child);

impl Tethered {
    /// A command that runs `program` beside the shell that will kill it.
    pub fn command(program: impl AsRef<OsStr>) -> Command {
        shell(KILL_GROUP_ON_EOF, program.as_ref())
    }

    /// Starts a command that was made by `Tethered::command`.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        command.spawn().map(Self).context("cannot start a shell")
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok()?
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        // `wait` closes the pipe first, which makes the shell kill the group.
        _ = self.0.wait();
    }
}

/// A temporary folder that only we can read.
pub struct Scratch {
    dir: TempDir,
    _remover: Tethered,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("boathook-").permissions(Permissions::from_mode(0o700)).tempdir();
        let dir = dir.context("cannot make a temporary folder")?;
        let remover = Tethered::spawn(
            shell(REMOVE_FOLDER_ON_EOF, dir.path().as_ref()).stdout(Stdio::null()).stderr(Stdio::null()),
        )?;
        Ok(Self { dir, _remover: remover })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

fn shell(script: &str, argument: &OsStr) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "boathook"]).arg(argument).stdin(Stdio::piped()).process_group(0);
    command
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}
