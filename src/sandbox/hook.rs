//! A folder's hook, as a local process.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};
use url::Url;

use super::process::{Tethered, free_port};
use crate::files::Folder;

/// A Procfile may compile the hook first.
const START_LIMIT: Duration = Duration::from_secs(300);
const STOP_LIMIT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);

pub struct HookProcess {
    process: Option<Tethered>,
    url: Url,
    port: u16,
}

impl HookProcess {
    /// What it prints goes to our stderr.
    pub async fn start(folder: &Folder) -> Result<Self> {
        let port = free_port()?;
        let mut hook = Self { process: None, url: format!("http://127.0.0.1:{port}").parse()?, port };
        hook.restart(folder).await.map(|()| hook)
    }

    /// On the same port.
    pub async fn restart(&mut self, folder: &Folder) -> Result<()> {
        let mut command = Tethered::command("/bin/sh");
        command.args(["-c", &folder.hook_command()?]).current_dir(&folder.dir).stdout(std::io::stderr());
        command.env("PORT", self.port.to_string()).env("HOST", "127.0.0.1");
        // For `boathook serve`, wherever this program is.
        let (path, program) = (std::env::var_os("PATH").unwrap_or_default(), std::env::current_exe()?);
        command
            .env("PATH", std::env::join_paths(std::env::split_paths(&path).chain(program.parent().map(Into::into)))?);
        self.process = None;
        let stopped = Instant::now();
        while self.is_listening().await {
            ensure!(stopped.elapsed() < STOP_LIMIT, "the last hook left a process that listens on port {}", self.port);
            sleep(POLL).await;
        }
        self.process = Some(Tethered::spawn(&mut command)?);
        Ok(())
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub async fn is_listening(&self) -> bool {
        TcpStream::connect(("127.0.0.1", self.port)).await.is_ok()
    }

    pub async fn ready(&mut self) -> Result<()> {
        let started = Instant::now();
        while !self.is_listening().await {
            self.check()?;
            ensure!(started.elapsed() < START_LIMIT, "the hook does not listen on $PORT, which is {}", self.port);
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Fails if the hook has ended.
    pub fn check(&mut self) -> Result<()> {
        match self.process.as_mut().and_then(Tethered::exit_status) {
            Some(status) => bail!("the hook ended with {status}"),
            None => Ok(()),
        }
    }
}
