//! `boathook diff --summary`: equal changes of many parents as one line each. It keeps paths and counts, and no values.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use super::totals::{Totals, is_a_change};
use crate::cli::output::printable;
use crate::inspect::diff::Difference;
use crate::inspect::{Mask, Transcript};
use crate::plan::action::Operation;

/// A path may have the parent's name in it, so that no two changes are equal. Past this many groups, further changes
/// are grouped without their paths.
const MOST_GROUPS: usize = 1000;
const MOST_PATHS: usize = 10;
const MOST_EXAMPLES: usize = 3;

#[derive(Default)]
pub struct Summary(HashMap<Change, Group>);

/// What makes two changes equal.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
struct Change {
    #[serde(skip)]
    section: Section,
    /// A verb, such as `update`. What writes nothing is `hold`, `fail`, `wait`, `warn` or `skip`.
    action: String,
    /// The kind of the object. It is empty if the entry is about the whole sync.
    kind: String,
    paths: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    reason: String,
}

/// The order of the lines.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Section {
    Deletion,
    Hold,
    Failure,
    Write,
    Wait,
    Warning,
    Skip,
}

#[derive(Default, Serialize)]
struct Group {
    parents: usize,
    objects: usize,
    /// The first few parents.
    examples: Vec<String>,
}

impl Change {
    fn new(section: Section, action: &str, kind: &str, reason: &str) -> Self {
        Self { section, action: action.into(), kind: kind.into(), paths: Vec::new(), reason: reason.into() }
    }

    fn of_write(difference: &Difference, mask: &Mask) -> Self {
        let operation = difference.write.operation;
        let is_deletion = matches!(operation, Operation::Delete | Operation::Recreate);
        let section = if is_deletion { Section::Deletion } else { Section::Write };
        let mut change = Self::new(section, &operation.to_string(), &difference.write.object.resource.kind, "");
        if !matches!(operation, Operation::Create | Operation::Delete) {
            let paths = difference.paths.iter().take(MOST_PATHS).map(|path| mask.text(&path.to_string()).into());
            change.paths = paths.chain((difference.paths.len() > MOST_PATHS).then(|| "…".into())).collect();
        }
        change
    }

    /// What the parents do, in the plural.
    fn phrase(&self) -> String {
        let Self { action, kind, paths, reason, .. } = self;
        let article = if kind.starts_with(['A', 'E', 'I', 'O', 'U']) { "an" } else { "a" };
        match self.section {
            Section::Deletion | Section::Write if paths.is_empty() => format!("{action} {article} {kind}"),
            Section::Deletion | Section::Write => format!("{action} {kind} {}", paths.join(", ")),
            Section::Hold => format!("want to delete {article} {kind}, which {reason} holds"),
            Section::Failure => "fail to sync".into(),
            Section::Wait => format!("put off a write of {article} {kind} until another child is ready or gone"),
            Section::Warning => format!("get the warning {reason}"),
            Section::Skip => format!("remain unchecked: {reason}"),
        }
    }
}

impl Summary {
    pub fn add(&mut self, sync: &Transcript, differences: &[Difference], skip_cause: Option<&str>, mask: &Mask) {
        let writes = differences.iter().filter(|it| is_a_change(it)).map(|it| Change::of_write(it, mask));
        let holds = sync.holds.iter().map(|it| Change::new(Section::Hold, "hold", &it.kind, &it.cause.to_string()));
        let failure = sync.error.as_ref().map(|_| Change::new(Section::Failure, "fail", "", ""));
        let waits = sync.waits.iter().map(|wait| Change::new(Section::Wait, "wait", &wait.child.resource.kind, ""));
        let reasons =
            sync.warnings.iter().map(|it| it.reason.as_str()).chain(sync.caveats.iter().map(|_| "UnknownField"));
        let warnings = reasons.map(|reason| Change::new(Section::Warning, "warn", "", reason));
        let skip = skip_cause.map(|cause| Change::new(Section::Skip, "skip", "", cause));

        let mut counts = HashMap::<Change, usize>::new();
        for mut change in writes.chain(holds).chain(failure).chain(waits).chain(warnings).chain(skip) {
            if self.0.len() >= MOST_GROUPS && !self.0.contains_key(&change) {
                change.paths.clear();
            }
            *counts.entry(change).or_default() += 1;
        }
        for (change, objects) in counts {
            let group = self.0.entry(change).or_default();
            group.parents += 1;
            group.objects += objects;
            if group.examples.len() < MOST_EXAMPLES {
                group.examples.push(sync.parent.key().to_string());
            }
        }
    }

    /// By section, and within a section the most parents first.
    fn sorted(&self) -> Vec<(&Change, &Group)> {
        let mut groups = Vec::from_iter(&self.0);
        groups.sort_by_key(|(change, group)| (change.section, Reverse(group.parents), *change));
        groups
    }

    /// The output of `-o json`.
    pub fn data(&self, totals: &Totals) -> Value {
        #[derive(Serialize)]
        struct Entry<'a> {
            #[serde(flatten)]
            change: &'a Change,
            #[serde(flatten)]
            group: &'a Group,
        }
        let mut data = json!(totals);
        data["changes"] = self.sorted().into_iter().map(|(change, group)| json!(Entry { change, group })).collect();
        data
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (change, Group { parents, objects, examples }) in self.sorted() {
            let mut line = match parents {
                1 => format!("1 parent {}", change.phrase().replacen(' ', "s ", 1)),
                _ => format!("{} parents {}", with_commas(*parents), change.phrase()),
            };
            if objects > parents {
                line += &format!(", {} in all", with_commas(*objects));
            }
            let more = if *parents > examples.len() { ", …" } else { "" };
            writeln!(f, "{}", printable(&format!("{line}  ({}{more})", examples.join(", "))))?;
        }
        Ok(())
    }
}

fn with_commas(number: usize) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", with_commas(thousands), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deletions_come_first_and_each_line_is_a_sentence() {
        let group = |parents, objects| Group { parents, objects, examples: vec!["ns/a".into()] };
        let image = Change { paths: vec!["spec.image".into()], ..Change::new(Section::Write, "update", "Pod", "") };
        let summary = Summary(HashMap::from([
            (image, group(1_009_980, 1_009_980)),
            (Change::new(Section::Write, "create", "Ingress", ""), group(1, 1)),
            (Change::new(Section::Hold, "hold", "Secret", "confirmDeletion"), group(1, 1)),
            (Change::new(Section::Deletion, "delete", "Job", ""), group(20, 1000)),
        ]));
        assert_eq!(
            Vec::from_iter(summary.to_string().lines()),
            [
                "20 parents delete a Job, 1,000 in all  (ns/a, …)",
                "1 parent wants to delete a Secret, which confirmDeletion holds  (ns/a)",
                "1,009,980 parents update Pod spec.image  (ns/a, …)",
                "1 parent creates an Ingress  (ns/a)",
            ]
        );
    }
}
