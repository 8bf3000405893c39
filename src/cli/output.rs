//! What commands print.

use std::io::{IsTerminal, Write};

use anyhow::Result;
use clap::ValueEnum;
use serde_json::{Value, json};

use crate::inspect::{Mask, Transcript};
use crate::object::Key;
use crate::plan::output::Warning;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Yaml,
    Json,
}

impl Format {
    pub fn print(self, value: &Value) -> Result<()> {
        print(&if self == Self::Json { format!("{value:#}\n") } else { crate::api::yaml(value)? })
    }

    /// As `kubectl apply -f` takes them.
    pub fn print_objects(self, objects: &[Value]) -> Result<()> {
        match self {
            Self::Json => self.print(&json!({"apiVersion": "v1", "kind": "List", "items": objects})),
            Self::Yaml => self.print_all(objects),
        }
    }

    pub fn print_all(self, documents: &[Value]) -> Result<()> {
        documents.iter().enumerate().try_for_each(|(index, document)| {
            print(if index > 0 && self == Self::Yaml { "---\n" } else { "" })?;
            self.print(document)
        })
    }
}

/// Unlike `print!`, it does not panic when the reader has gone.
pub fn print(text: &str) -> Result<()> {
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

pub fn print_error(error: &anyhow::Error) {
    format!("error: {error:#}").lines().for_each(|line| eprintln!("{}", printable(line)));
}

/// One line that cannot steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// With colours on a terminal, and no other control characters than line ends.
pub fn coloured_diff(text: &str) -> String {
    let has_colour = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    let paint = |line: String| match line.chars().next().filter(|_| has_colour) {
        Some('+') => format!("\x1b[32m{line}\x1b[0m"),
        Some('-') => format!("\x1b[31m{line}\x1b[0m"),
        _ => line,
    };
    Vec::from_iter(text.split('\n').map(printable).map(paint)).join("\n")
}

/// What a sync had to say beside its writes, on stderr.
pub fn print_remarks(sync: &Transcript) {
    print_console(sync);
    for warning in sync.warnings.iter().map(Warning::to_string).chain(sync.caveats.iter().cloned()) {
        eprintln!("warning: {}", printable(&format!("{}: {warning}", sync.subject())));
    }
    for wait in &sync.waits {
        eprintln!("waiting: {}", printable(&wait.to_string()));
    }
    for hold in &sync.holds {
        eprintln!("held by {}: {}", hold.cause, printable(&hold.title()));
    }
}

/// What the scripts of a sync logged, on stderr.
pub fn print_console(sync: &Transcript) {
    if sync.calls.iter().all(|call| call.console.is_empty()) {
        return;
    }
    let mask = Mask::of([sync]);
    for text in sync.calls.iter().flat_map(|call| &call.console) {
        print_logged(&mask.text(text), sync.parent.key());
    }
}

/// One `console.log` of a script, on stderr. Secrets must be masked in `text` already.
pub fn print_logged(text: &str, parent: &Key) {
    for line in text.split('\n') {
        eprintln!("{}", printable(&format!("console: {line}  [{parent}]")));
    }
}

/// The body of a hook's error reply, as indented lines to follow the error.
pub fn quoted_reply(body: &str) -> String {
    let lines = body.trim_end().lines().map(|line| format!("\n    {}", printable(line)));
    format!("The hook's whole reply:{}", String::from_iter(lines))
}

/// The error of `sync`, if it failed, followed by the whole of the hook's error reply.
#[cfg(feature = "sandbox")]
pub fn error_with_reply(sync: &Transcript) -> Option<String> {
    let error = sync.error.as_ref()?;
    Some(match sync.error_reply() {
        Some(body) => format!("{error}\n{}", quoted_reply(&body)),
        None => error.to_string(),
    })
}

/// `path` in quotes, so that a shell reads it as one word.
#[cfg(feature = "sandbox")]
pub fn quoted(path: &std::path::Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
