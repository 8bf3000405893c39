//! `boathook status`: a table of controllers, or one parent's tree.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use tabwriter::TabWriter;
use termtree::Tree;

use super::connection::Connection;
use super::output::{Format, print, printable};
use crate::cluster::{Api, Catalog};
use crate::controller::Declaration;
use crate::files::text;
use crate::inspect::ApiSource;
use crate::inspect::tree::{self, Node};
use crate::object::{Key, Object, Resource};

const COLUMNS: [&str; 9] = ["kind", "name", "ready", "reason", "parents", "failing", "notReady", "rollout", "message"];

#[derive(Args)]
#[command(after_help = "Examples:\n  boathook status\n  boathook status greeting/world -n shop")]
pub struct Options {
    /// A parent. Without it, all controllers are listed
    #[arg(value_name = "KIND/NAME")]
    parent: Option<String>,
    /// Print data instead of text
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(options: Options) -> Result<()> {
    let (api, namespace) = options.connection.open().await?;
    let controllers = Declaration::list(&api).await?;
    let Some(parent) = &options.parent else {
        let rows: Vec<_> = controllers.iter().map(row).collect();
        return options.output.map_or_else(|| table(&rows), |format| format.print(&json!(rows)));
    };
    let (resource, parent) = find(&api, parent, &namespace).await?;
    let root = tree::build(ApiSource::new(api, controllers), &resource, &Arc::new(parent), usize::MAX).await?;
    match options.output {
        Some(format) => format.print(&json!(root)),
        None => print(&drawing(&root).to_string()),
    }
}

/// The object that `KIND/NAME` stands for.
pub async fn find(api: &Api, argument: &str, namespace: &str) -> Result<(Arc<Resource>, Object)> {
    let parts = argument.split_once('/').filter(|(_, name)| !name.is_empty() && !name.contains('/'));
    let (alias, name) = parts.with_context(|| format!("{argument:?} is not KIND/NAME"))?;
    let resource = Catalog::fetch(api).await?.by_alias(alias)?.clone();
    let key = Key::new(if resource.namespaced { namespace } else { "" }, name);
    let object = api.get(&resource, &key).await?.with_context(|| format!("{} {key} does not exist", resource.kind))?;
    Ok((resource, object))
}

/// The controller that `NAME` or `KIND/NAME` stands for.
pub async fn only_controller(api: &Api, argument: &str) -> Result<Declaration> {
    let mut controllers = Declaration::list(api).await?;
    controllers.retain(|controller| controller.is_called(argument));
    ensure!(controllers.len() < 2, "both kinds of controller have this name: give cc/{argument} or dec/{argument}");
    controllers.pop().with_context(|| format!("there is no controller {argument:?}: `boathook status` lists them"))
}

fn row(controller: &Declaration) -> Value {
    let status = controller.status();
    let (ready, reason, message) = match status.condition("Ready") {
        None => ("Unknown", "NoStatus", "no Boathook has reported on it"),
        Some(ready) if ready.observed_generation < controller.object.generation() => {
            ("Unknown", "Outdated", "no Boathook has reported on its latest spec")
        }
        Some(ready) => (&*ready.status, &*ready.reason, status.message()),
    };
    json!({
        "kind": controller.kind.name(),
        "name": controller.name(),
        "ready": ready,
        "reason": reason,
        "parents": status.parents,
        "failing": status.failing,
        "notReady": status.not_ready,
        "heldDeletions": status.held_deletions,
        "rollout": status.rollout,
        "message": message,
    })
}

fn table(rows: &[Value]) -> Result<()> {
    if rows.is_empty() {
        eprintln!("There are no controllers.");
        return Ok(());
    }
    let mut table = TabWriter::new(std::io::stdout()).padding(3);
    let has_rollouts = rows.iter().any(|row| !row["rollout"].is_null());
    let columns = Vec::from_iter(COLUMNS.into_iter().filter(|column| *column != "rollout" || has_rollouts));
    writeln!(table, "{}", columns.join("\t").to_uppercase())?;
    for row in rows {
        let cell = |value: &Value| match value {
            Value::String(words) => printable(words),
            Value::Null => "-".to_owned(),
            Value::Object(rollout) if rollout["phase"] == "Complete" => "Complete".to_owned(),
            Value::Object(rollout) => {
                format!("{}:{}/{}", text(&rollout["phase"]), rollout["moved"], rollout["parents"])
            }
            number => number.to_string(),
        };
        writeln!(table, "{}", Vec::from_iter(columns.iter().map(|column| cell(&row[column]))).join("\t"))?;
    }
    Ok(table.flush()?)
}

fn drawing(node: &Node) -> Tree<String> {
    let mut title = format!("{} {}", node.kind, node.qualified_name());
    if !node.controllers.is_empty() {
        title += &format!("  [{}]", node.controllers.join(", "));
    }
    title += &if node.ready { "  ready".into() } else { format!("  not ready: {}", node.message) };
    let blockers = node.blockers.iter().map(|blocker| format!("  blocked: {blocker}"));
    let hold = node.hold.iter().map(|reason| format!("  held: {reason}"));
    let notes = node.notes.iter().map(|note| format!("  note: {note}"));
    let warnings =
        node.warnings.iter().map(|it| format!("  warning: {} {} (×{}): {}", it.time, it.reason, it.count, it.message));
    let lines: Vec<_> = [title]
        .into_iter()
        .chain(node.hook_versions.iter().map(|version| format!("  hooks: {version}")))
        .chain(blockers)
        .chain(hold)
        .chain(notes)
        .chain(warnings)
        .map(|line| printable(&line))
        .collect();
    Tree::new(lines.join("\n")).with_multiline(true).with_leaves(node.all_children().map(drawing))
}
