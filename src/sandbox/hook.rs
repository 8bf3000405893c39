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

pub struct HookProcess {
    process: Tethered,
    url: Url,
    port: u16,
}

impl HookProcess {
    /// What it prints goes to our stderr.
    pub fn start(folder: &Folder) -> Result<Self> {
        let port = free_port()?;
        let mut command = Tethered::command("/bin/sh");
        command.args(["-c", &folder.hook_command()?]).current_dir(&folder.dir).stdout(std::io::stderr());
        command.env("PORT", port.to_string()).env("HOST", "127.0.0.1");
        Ok(Self { process: Tethered::spawn(&mut command)?, url: format!("http://127.0.0.1:{port}").parse()?, port })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub async fn ready(&mut self) -> Result<()> {
        let started = Instant::now();
        while TcpStream::connect(("127.0.0.1", self.port)).await.is_err() {
            self.check()?;
            ensure!(started.elapsed() < START_LIMIT, "the hook does not listen on $PORT, which is {}", self.port);
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// Fails if the hook has ended.
    pub fn check(&mut self) -> Result<()> {
        match self.process.exit_status() {
            Some(status) => bail!("the hook ended with {status}"),
            None => Ok(()),
        }
    }
}
