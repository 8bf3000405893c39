//! What commands print.

use std::io::Write;

use anyhow::Result;
use clap::ValueEnum;
use serde_json::{Value, json};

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
            Self::Yaml => print(&objects.iter().map(crate::api::yaml).collect::<Result<Vec<_>>>()?.join("---\n")),
        }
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
