//! `boathook crds`: Boathook's own CRDs, or those of some controllers' parents.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::output::Format;
use crate::api::crds;
use crate::files;

const EXAMPLES: &str = "Examples:
  boathook crds | kubectl apply --server-side -f -
  boathook crds -f greeting.yaml";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Print instead the CRD of each parentResource.schema in these files or folders, or - for stdin
    #[arg(long = "filename", short, value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    if options.files.is_empty() {
        return Format::Yaml.print_objects(&crds::all());
    }
    let mut definitions = Vec::new();
    for document in files::objects(&options.files)? {
        definitions.extend(files::definition_of(&document)?);
    }
    ensure!(!definitions.is_empty(), "no CompositeController in the files has a parentResource.schema");
    Format::Yaml.print_objects(&definitions)
}
