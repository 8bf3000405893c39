//! The commands for writing a controller. The image leaves them out.

mod dev;
mod flags;
mod init;
mod render;
mod test;

use anyhow::Result;
use clap::Subcommand;

use super::block_on;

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
