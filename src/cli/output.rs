//! What commands print.

use std::io::{IsTerminal, Write};

use anyhow::Result;
use clap::ValueEnum;
use serde_json::{Value, json};

use crate::inspect::Transcript;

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
    for warning in &sync.warnings {
        eprintln!(
            "warning: {}",
            printable(&format!("{}: {}: {}", sync.subject(), warning.reason.as_str(), warning.message))
        );
    }
    for wait in &sync.waits {
        eprintln!("waiting: {}", printable(&wait.to_string()));
    }
}

/// As one word of a shell.
#[cfg(feature = "sandbox")]
pub fn quoted(path: &std::path::Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
