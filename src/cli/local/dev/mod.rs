//! `boathook dev DIR`: runs a controller folder, and follows its edits.

mod clusters;
mod edits;
mod lines;
mod options;
mod plane;
mod session;
mod site;

use anyhow::{Result, ensure};
use lines::Lines;
pub use options::Options;
use session::{QUIET, Session};
use tokio::time::timeout;

use crate::cli::signals;

pub async fn run(options: Options) -> Result<()> {
    let stop = signals::stop_token()?;
    let mut outcome = None;
    if let Some(mut session) =
        stop.run_until_cancelled(Session::start(&options, Lines::install(stop.clone()))).await.transpose()?
    {
        let manager = session.manager.clone();
        let supervise = async {
            let _stop_the_manager = stop.drop_guard_ref();
            match options.once {
                true => stop.run_until_cancelled(session.settle(options.timeout)).await,
                false => stop.run_until_cancelled(session.follow_edits()).await,
            }
        };
        // The controllers stop first, or they would complain that the API server is gone.
        (outcome, ()) = tokio::join!(supervise, manager.run(&stop));
        _ = timeout(QUIET, session.cluster.events.flush()).await;
    }
    ensure!(outcome.is_some() || !options.once, "interrupted before everything had settled");
    outcome.unwrap_or(Ok(()))
}
