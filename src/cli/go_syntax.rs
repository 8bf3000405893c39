//! Lets the controller take Metacontroller's flags in the syntax of Go's `flag` package, such as `-workers 3`.
//!
//! Each flag is rewritten as `--name=value`, the one form that clap reads the same way.

use std::ffi::OsString;

use clap::Command;

/// Returns the arguments for clap, and the arguments that Go would ignore because they follow the last flag. The
/// arguments of a subcommand are left as they are.
pub fn translate(command: &Command, arguments: impl IntoIterator<Item = OsString>) -> (Vec<OsString>, Vec<OsString>) {
    let mut rest = arguments.into_iter().peekable();
    let mut translated: Vec<_> = rest.next().into_iter().collect();
    let is_flag = |argument: &OsString| argument.len() > 1 && argument.as_encoded_bytes().starts_with(b"-");
    if rest.peek().is_some_and(|first| !is_flag(first)) {
        return (translated.into_iter().chain(rest).collect(), Vec::new());
    }
    while let Some(argument) = rest.next_if(is_flag).filter(|argument| argument != "--") {
        let text = argument.to_string_lossy();
        let name = text.strip_prefix("--").unwrap_or(&text[1..]);
        let mut flag = OsString::from(if matches!(name, "h" | "V") { format!("-{name}") } else { format!("--{name}") });
        let known = command.get_arguments().find(|known| known.get_long() == Some(name));
        // A boolean flag takes a value only after `=`. Any other flag takes the next argument, whatever that is.
        let takes_next = known.is_some_and(|known| !known.is_require_equals_set());
        if takes_next && let Some(value) = rest.next() {
            flag.extend(["=".into(), value]);
        }
        translated.push(flag);
    }
    (translated, rest.collect())
}

/// Reads a boolean as Go's `strconv.ParseBool` does.
pub fn go_bool(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("use true or false"),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn flags_are_read_as_go_reads_them() {
        for (given, translated, ignored) in [
            ("-workers 3 --workers=4", "--workers=3 --workers=4", ""),
            ("-client-go-qps -1", "--client-go-qps=-1", ""),
            ("-leader-election -zap-devel=F", "--leader-election --zap-devel=F", ""),
            ("--leader-election false -workers 3", "--leader-election", "false -workers 3"),
            ("-workers=3 -- -workers=4", "--workers=3", "-workers=4"),
            ("-help", "--help", ""),
            ("--h", "-h", ""),
            ("dev -x --once", "dev -x --once", ""),
        ] {
            let arguments = ["boathook"].into_iter().chain(given.split(' ')).map(OsString::from);
            let (kept, dropped) = translate(&Cli::command(), arguments);
            let text = |arguments: &[OsString]| arguments.join(" ".as_ref()).into_string().unwrap();
            assert_eq!((&*text(&kept[1..]), &*text(&dropped)), (translated, ignored));
        }
    }
}
