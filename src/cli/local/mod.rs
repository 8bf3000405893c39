//! The commands for writing a controller. The image leaves them out.

mod dev;
mod init;
mod render;
mod test;

use anyhow::Result;
use clap::{Args, Subcommand};
use url::Url;

use super::{block_on, flags};
use crate::files::Folder;
use crate::sandbox::HookProcess;

#[derive(Subcommand)]
pub enum Command {
    /// Write a working controller folder
    Init(init::Options),
    /// Run a controller folder on a local control plane, and reload on edits
    Dev(dev::Options),
    /// Print what a hook makes of a parent, with no cluster
    Render(render::Options),
    /// Run the cases of a controller folder, with no cluster
    Test(test::Options),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Init(options) => init::run(&options),
            Self::Dev(options) => block_on(dev::run(options)),
            Self::Render(options) => block_on(render::run(options)),
            Self::Test(options) => block_on(test::run(options)),
        }
    }
}

#[derive(Args)]
struct HookFlag {
    /// Use this server, which is running already, instead of the Procfile. Each hook keeps its own path
    #[arg(long, value_name = "URL", value_parser = flags::hook_url)]
    hook_url: Option<Url>,
}

impl HookFlag {
    /// The process may not be listening yet.
    async fn start(&self, folder: &Folder) -> Result<(Url, Option<HookProcess>)> {
        Ok(match &self.hook_url {
            Some(url) => (url.clone(), None),
            None => HookProcess::start(folder).await.map(|process| (process.url().clone(), Some(process)))?,
        })
    }

    async fn start_and_wait(&self, folder: &Folder) -> Result<(Url, Option<HookProcess>)> {
        let (url, mut process) = self.start(folder).await?;
        if let Some(process) = &mut process {
            process.ready().await?;
        }
        Ok((url, process))
    }
}
