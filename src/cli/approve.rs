//! `boathook approve CONTROLLER`: lets held deletions go ahead.

use std::collections::HashSet;
use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::json;
use tabwriter::TabWriter;

use super::child_clients::ChildClients;
use super::connection::Connection;
use super::output::{print, printable};
use super::status::{find, only_controller};
use crate::api::annotations::DELETION_APPROVED;
use crate::api::deletions::{self, Hold, HoldList, RECORD_LABEL};
use crate::api::ledger::{CONTROLLER_LABEL, NAMESPACE};
use crate::api::revision;
use crate::cluster::{Api, Scope};
use crate::controller::Declaration;
use crate::object::Key;
use crate::plan::deletion::records::HOLD_LIST;

const AFTER_HELP: &str = "Without -n or --parent, it takes the parents in every namespace. It calls no hook.

Examples:
  boathook approve web-app --dry-run
  boathook approve web-app --parent webapp/shop -n shop";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Options {
    /// The controller: NAME, cc/NAME or dec/NAME
    controller: String,
    /// Only the held deletions of this parent
    #[arg(long, value_name = "KIND/NAME")]
    parent: Option<String>,
    /// Only list what is held
    #[arg(long)]
    dry_run: bool,
    /// Approve without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(options: Options) -> Result<()> {
    let (api, namespace) = options.connection.open().await?;
    let controller = only_controller(&api, &options.controller).await?;
    let mut lists = hold_lists(&api, &controller).await?;
    match (&options.parent, &options.connection.namespace) {
        (Some(argument), _) => {
            let (_, parent) = find(&api, argument, &namespace).await?;
            lists.retain(|list| list.parent_uid == parent.uid());
        }
        (None, Some(namespace)) => lists.retain(|list| list.parent.namespace == *namespace),
        (None, None) => {}
    }
    if lists.is_empty() {
        eprintln!("No deletion is held.");
        return Ok(());
    }
    print_table(&lists)?;
    if options.dry_run {
        return Ok(());
    }
    let holds = Vec::from_iter(lists.iter().flat_map(|list| list.holds.iter().map(|hold| (list.parent.key(), hold))));
    if !options.yes {
        ask(holds.len())?;
    }

    // The hook may have been mended while the user read the list. An approval would then cover a later deletion.
    let current_lists = hold_lists(&api, &controller).await?;
    let still_held: HashSet<_> = current_lists.iter().flat_map(|list| &list.holds).map(|hold| &hold.uid).collect();
    let mut failures = Vec::new();
    let mut clients = ChildClients::new(api);
    for (parent, hold) in holds {
        let title = printable(&hold.title());
        let outcome = if still_held.contains(&hold.uid) {
            approve(&mut clients, &parent, hold).await
        } else {
            Ok(Outcome::NotHeld)
        };
        match outcome {
            Ok(Outcome::Approved) => print(&format!("approved: {title}\n"))?,
            Ok(Outcome::NotHeld) => eprintln!("skipped, since it is no longer held: {title}"),
            Err(error) => failures.push(format!("{title}: {error:#}")),
        }
    }
    ensure!(failures.is_empty(), "some deletions could not be approved:\n{}", failures.join("\n"));
    Ok(())
}

/// The controller's hold lists, in the order of their parents.
async fn hold_lists(api: &Api, controller: &Declaration) -> Result<Vec<HoldList>> {
    let label = controller.kind.label(controller.name());
    let label_selector = format!("{CONTROLLER_LABEL}={label},{RECORD_LABEL}={HOLD_LIST}");
    let scope = Scope { label_selector, ..Scope::within(NAMESPACE) };
    let stored = api.list_where(&revision::resource(), &scope, |_| true).await.with_context(|| {
        format!(
            "cannot list what is held. To approve without that right, annotate the child with {DELETION_APPROVED}=UID"
        )
    })?;
    let mut lists = stored.iter().map(deletions::read).collect::<Result<Vec<HoldList>>>()?;
    lists.sort_by(|a, b| a.parent.cmp(&b.parent));
    Ok(lists)
}

fn print_table(lists: &[HoldList]) -> Result<()> {
    let mut table = TabWriter::new(std::io::stdout()).padding(3);
    writeln!(table, "PARENT\tACTION\tHELD BY")?;
    for HoldList { parent, holds, .. } in lists {
        let parent = printable(&format!("{} {}", parent.kind, parent.key()));
        for hold in holds {
            writeln!(table, "{parent}\t{}\t{}", printable(&hold.title()), hold.cause)?;
        }
    }
    table.flush()?;
    let unlisted: u64 = lists.iter().map(|list| list.total.saturating_sub(list.holds.len() as u64)).sum();
    if unlisted > 0 {
        eprintln!("{unlisted} more are held. They are listed once these have been deleted.");
    }
    Ok(())
}

/// Fails unless the user says yes.
fn ask(count: usize) -> Result<()> {
    eprint!("Approve {}? This cannot be undone. [y/N] ", if count == 1 { "it".into() } else { format!("all {count}") });
    let mut answer = String::new();
    if std::io::stdin().read_line(&mut answer).context("cannot read the answer")? == 0 {
        eprintln!();
        bail!("nothing was approved, since no answer came. In a script, give --yes");
    }
    ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was approved");
    Ok(())
}

enum Outcome {
    Approved,
    NotHeld,
}

async fn approve(clients: &mut ChildClients, parent: &Key, hold: &Hold) -> Result<Outcome> {
    let child = hold.child();
    let api = clients.for_child(parent, &child.resource).await?;
    // The server refuses to change a UID, so another object of the same name is left alone.
    let patch = json!({"metadata": {"uid": hold.uid, "annotations": {DELETION_APPROVED: hold.uid}}});
    let Err(error) = api.merge_patch(&child.resource, &child.key, &patch).await else { return Ok(Outcome::Approved) };
    match api.get(&child.resource, &child.key).await {
        Ok(live) if live.as_ref().is_none_or(|live| live.uid() != hold.uid) => Ok(Outcome::NotHeld),
        _ => Err(error.into()),
    }
}
