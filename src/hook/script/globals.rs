//! Which of JavaScript's built-in objects a script's context gets.
//!
//! Setting up all of them is over a quarter of the cost of a call. So a program whose text names none of the rarer
//! ones, and has no way to look one up, gets a context without them.

use rquickjs::context::intrinsic::{Eval, Json, Promise, RegExp, RegExpCompiler};
use rquickjs::{Context, Result, Runtime};
use serde::{Deserialize, Serialize};

/// The globals that `Globals::Common` lacks, beside the typed arrays. A test compares this list with the engine.
const RARE: [&str; 16] = [
    "ArrayBuffer",
    "Atomics",
    "DOMException",
    "DataView",
    "Date",
    "FinalizationRegistry",
    "Map",
    "Proxy",
    "Set",
    "SharedArrayBuffer",
    "WeakMap",
    "WeakRef",
    "WeakSet",
    "atob",
    "btoa",
    "performance",
];
/// The ways to reach a global by a name that is not in the text.
const LOOKUPS: [&str; 4] = ["globalThis", "eval", "Function", "constructor"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Globals {
    Common,
    #[default]
    All,
}

impl Globals {
    pub fn needed_by<'a>(sources: impl IntoIterator<Item = &'a String>) -> Self {
        let mut words = sources.into_iter().flat_map(|source| source.split(|it: char| !it.is_ascii_alphanumeric()));
        let is_typed_array = |word: &str| word.ends_with("Array") && word.contains(|it: char| it.is_ascii_digit());
        let needs_all = words.any(|word| RARE.contains(&word) || LOOKUPS.contains(&word) || is_typed_array(word));
        if needs_all { Self::All } else { Self::Common }
    }

    pub fn context(self, runtime: &Runtime) -> Result<Context> {
        match self {
            Self::Common => Context::custom::<(Eval, Json, Promise, RegExp, RegExpCompiler)>(runtime),
            Self::All => Context::full(runtime),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_names_a_global_has_it() {
        let names_in = |globals: Globals| -> Vec<String> {
            let context = globals.context(&Runtime::new().unwrap()).unwrap();
            context.with(|ctx| ctx.eval("Object.getOwnPropertyNames(globalThis)").unwrap())
        };
        let common = names_in(Globals::Common);
        for name in names_in(Globals::All).into_iter().filter(|name| !common.contains(name)) {
            assert_eq!(Globals::needed_by([&format!("new {name}()")]), Globals::All, "{name}");
        }
        assert_eq!(Globals::needed_by([&"kinds.flatMap(() => 'ConfigMap', Array.of())".into()]), Globals::Common);
    }
}
