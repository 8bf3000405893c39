//! Finds the command that starts a hook in a Procfile.

use std::path::Path;

use anyhow::{Result, bail, ensure};

/// The command on the line that is named like `controller`, or else on the `web:` line, of the Procfile in `dir`.
pub fn command(dir: &Path, controller: Option<&str>) -> Result<String> {
    let procfile = dir.join("Procfile");
    ensure!(
        procfile.exists(),
        "{} has no Procfile. Add one with a line such as `web: python3 hook.py` that starts the hook on $PORT, or \
         start the hook yourself and give --hook-url",
        dir.display()
    );
    let text = super::read(&procfile)?;
    match controller.and_then(|name| line(&text, name)).or_else(|| line(&text, "web")) {
        Some(command) => Ok(command.to_owned()),
        None => bail!(
            "{} has no `web:` line. Add one, or name a line like its controller and give that name to --controller",
            procfile.display()
        ),
    }
}

fn line<'a>(procfile: &'a str, wanted: &str) -> Option<&'a str> {
    let lines = procfile.trim_start_matches('\u{feff}').split(['\r', '\n']).filter_map(|line| line.split_once(':'));
    lines.filter(|(name, _)| name.trim() == wanted).map(|(_, command)| command.trim()).find(|it| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_web_line_is_found_however_the_file_was_saved() {
        for text in ["web: run a:b", "\u{feff}web:run a:b\r\n", "# web: no\nworker: x\n  web :\trun a:b  \n"] {
            assert_eq!(line(text, "web"), Some("run a:b"), "{text:?}");
        }
        assert_eq!(line("web:\nwebsite: x", "web"), None);
    }
}
