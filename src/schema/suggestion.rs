//! Guesses which name a misspelt one was meant to be.

/// No field or kind has a longer name, and comparing long texts is slow.
const LONGEST_NAME: usize = 100;

/// Returns `: did you mean …?` if a name in `known` is close to `word`, and otherwise the empty string.
pub fn suggestion<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> String {
    closest(word, known).map(|name| format!(": did you mean {name}?")).unwrap_or_default()
}

/// The name in `known` that is most like `word`, if any is close.
pub fn closest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > LONGEST_NAME {
        return None;
    }
    // `image_pull_policy` and `dependsOn` differ from the right names only in their convention.
    let letters = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    let word = letters(word);
    let scored = known.map(|name| (strsim::jaro(&word, &letters(name)), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
