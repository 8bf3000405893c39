//! A folder's hook, as a local process.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};
use url::Url;

use super::output_tail::OutputTail;
use super::process::{Tethered, free_port};
use crate::files::Folder;

/// How long the hook may take to listen. It is long, since a Procfile may compile the hook first.
const START_TIMEOUT: Duration = Duration::from_secs(300);
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_PERIOD: Duration = Duration::from_millis(20);

pub struct HookProcess {
    /// The process with its stderr. The process is dropped first, which closes that pipe.
    process: Option<(Tethered, OutputTail)>,
    url: Url,
    port: u16,
}

impl HookProcess {
    /// Starts the folder's hook on a free port. The hook's output goes to our stderr.
    pub async fn start(folder: &Folder) -> Result<Self> {
        let port = free_port()?;
        let mut hook = Self { process: None, url: format!("http://127.0.0.1:{port}").parse()?, port };
        hook.restart(folder).await?;
        Ok(hook)
    }

    /// Kills the hook, and starts it again on the same port.
    pub async fn restart(&mut self, folder: &Folder) -> Result<()> {
        // First, so that the old code does not go on answering if the Procfile has a mistake.
        self.process = None;
        let mut command = Tethered::command("/bin/sh");
        command.args(["-c", &folder.hook_command()?]).current_dir(&folder.source.dir).stdout(std::io::stderr());
        command.env("PORT", self.port.to_string()).env("HOST", "127.0.0.1");
        // A Procfile may run `boathook serve`, even if this program is not installed on the PATH.
        let mut path: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
        path.extend(std::env::current_exe()?.parent().map(Into::into));
        command.env("PATH", std::env::join_paths(path)?);
        let stopped = Instant::now();
        while self.is_listening().await {
            ensure!(
                stopped.elapsed() < STOP_TIMEOUT,
                "the last hook left a process that listens on port {}",
                self.port
            );
            sleep(POLL_PERIOD).await;
        }
        let (stderr, pipe) = OutputTail::start()?;
        self.process = Some((Tethered::spawn(command.stderr(pipe))?, stderr));
        Ok(())
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub async fn is_listening(&self) -> bool {
        TcpStream::connect(("127.0.0.1", self.port)).await.is_ok()
    }

    /// Waits until the hook listens.
    pub async fn ready(&mut self) -> Result<()> {
        let started = Instant::now();
        while !self.is_listening().await {
            self.check()?;
            ensure!(started.elapsed() < START_TIMEOUT, "the hook does not listen on $PORT, which is {}", self.port);
            sleep(POLL_PERIOD).await;
        }
        Ok(())
    }

    /// Fails if the hook has ended.
    pub fn check(&mut self) -> Result<()> {
        let Some((process, stderr)) = &mut self.process else { return Ok(()) };
        let Some(status) = process.exit_status() else { return Ok(()) };
        // The hook's last output is printed first, since it usually explains the error below.
        stderr.drain();
        bail!("the hook ended with {status}")
    }

    /// The end of what the hook has written to its stderr.
    pub fn last_output(&self) -> String {
        self.process.as_ref().map(|(_, stderr)| stderr.text()).unwrap_or_default()
    }
}
