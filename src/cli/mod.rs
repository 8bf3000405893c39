//! The command line. Without a command, `boathook` runs the controllers and takes Metacontroller's flags.

#[cfg(feature = "sandbox")]
mod dev;
mod flags;
mod go_syntax;
mod logs;
mod run;
mod signals;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::api::crds;

/// Runs Kubernetes controllers whose logic is a web hook.
#[derive(Parser)]
#[command(name = "boathook", version, args_conflicts_with_subcommands = true, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flags: flags::Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Print the CustomResourceDefinitions
    Crds,
    /// Run a controller folder on a local control plane
    #[cfg(feature = "sandbox")]
    Dev(dev::Options),
}

pub fn main() -> ExitCode {
    let (arguments, ignored) = go_syntax::translate(&Cli::command(), std::env::args_os());
    let Cli { command, flags } = Cli::parse_from(arguments);
    let result = match command {
        None => block_on(run::run(flags, &ignored)),
        Some(Command::Crds) => crds::yaml().and_then(|yaml| Ok(std::io::stdout().write_all(yaml.as_bytes())?)),
        #[cfg(feature = "sandbox")]
        Some(Command::Dev(options)) => block_on(dev::run(options)),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    // A name lookup cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    result
}
