//! A value that knows where in which file it was written.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, UserMessageFormatter};

use super::lines::Lines;
use crate::api::API_VERSION;
use crate::api::controller::{ControllerKind, Spec};

#[derive(Clone)]
pub struct Document {
    pub value: Value,
    /// The file's path and its text.
    source: Arc<(PathBuf, String)>,
    /// The index of the YAML document in the file.
    index_in_file: usize,
    /// The path of `value` in that YAML document, with a dot at its end. It is empty for the whole document.
    prefix: String,
    /// The object is not written in any file, and follows from a controller that is.
    pub is_implied: bool,
}

/// The text of a string, or the empty string for any other value.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn parse_all<T: DeserializeOwned>(
    text: &str,
    duplicate_keys: DuplicateKeyPolicy,
) -> Result<Vec<T>, serde_saphyr::Error> {
    // The limit on a file's size bounds these counts already. The limits on what aliases expand to stay in force.
    let budget = serde_saphyr::budget! {
        max_documents: usize::MAX,
        max_nodes: usize::MAX,
        max_events: usize::MAX,
        max_depth: 128,
        enforce_alias_anchor_ratio: false,
    };
    // kubectl reads YAML 1.1, where a file mode such as 0644 is octal. A snippet might show a Secret.
    let options = serde_saphyr::options! { budget: budget, duplicate_keys: duplicate_keys, legacy_octal_numbers: true, with_snippet: false };
    serde_saphyr::from_str_multiple_with_options(text, options)
}

/// Parses YAML text by the same rules as a file, and skips empty documents.
///
/// An error has only the line and the column. The text may be a Secret's value, and the parser's messages can quote it.
pub fn yaml_values(text: &str) -> Result<Vec<Value>> {
    let mut values: Vec<Value> =
        parse_all(text, DuplicateKeyPolicy::LastWins).map_err(|error| match error.location() {
            Some(place) => anyhow!("invalid YAML at line {}, column {}", place.line(), place.column()),
            None => anyhow!("invalid YAML"),
        })?;
    values.retain(|value| !value.is_null());
    Ok(values)
}

impl Document {
    /// Parses the documents of a YAML or JSON file. Empty documents are skipped.
    ///
    /// Of a key that is given twice the last counts, as for kubectl. That may be a slip, so it is named on stderr.
    pub fn parse(file: &Path, text: String) -> Result<Vec<Self>> {
        let parsed = match parse_all(&text, DuplicateKeyPolicy::Error) {
            Err(serde_saphyr::Error::DuplicateMappingKey { key, location }) => {
                let key = key.map_or("a key".into(), |key| format!("the key {key:?}"));
                eprintln!("warning: {}:{}: {key} is given twice, and the last counts", file.display(), location.line());
                parse_all(&text, DuplicateKeyPolicy::LastWins)
            }
            parsed => parsed,
        };
        let values: Vec<Value> = parsed
            .map_err(|error| anyhow!("{}: {}", file.display(), error.render_with_formatter(&UserMessageFormatter)))?;
        let source = Arc::new((file.to_owned(), text));
        let non_empty = values.into_iter().enumerate().filter(|(_, value)| !value.is_null());
        let document = |(index_in_file, value)| Self {
            value,
            source: source.clone(),
            index_in_file,
            prefix: String::new(),
            is_implied: false,
        };
        Ok(non_empty.map(document).collect())
    }

    /// Returns the items of a `List`, or else the document itself. Each must have an apiVersion, a kind and a name.
    pub fn into_objects(self) -> Result<Vec<Self>> {
        let is_list = self.kind().ends_with("List") && self.value["items"].is_array();
        let objects = if is_list { self.items("items") } else { vec![self] };
        for object in &objects {
            for field in ["apiVersion", "kind", "metadata.name"] {
                let value = field.split('.').fold(&object.value, |value, name| &value[name]);
                ensure!(!text(value).is_empty(), "{}: {field} is missing or not a string", object.at(field));
            }
        }
        Ok(objects)
    }

    pub fn field(&self, name: &str) -> Self {
        self.part(&self.value[name], name)
    }

    /// The items of the list in the field `name`.
    pub fn items(&self, name: &str) -> Vec<Self> {
        let items = self.value[name].as_array().into_iter().flatten().enumerate();
        items.map(|(index, item)| self.part(item, &format!("{name}[{index}]"))).collect()
    }

    fn part(&self, value: &Value, path: &str) -> Self {
        let prefix = format!("{}{path}.", self.prefix);
        Self {
            value: value.clone(),
            source: self.source.clone(),
            index_in_file: self.index_in_file,
            prefix,
            is_implied: false,
        }
    }

    /// An object that follows from this document's field at `path`. Its errors point to that field.
    pub(super) fn implying(&self, value: Value, path: &str) -> Self {
        Self { is_implied: true, ..self.part(&value, path) }
    }

    /// An object that follows from a file that is no manifest.
    pub(super) fn implied_by_file(file: &Path, value: Value) -> Self {
        let source = Arc::new((file.to_owned(), String::new()));
        Self { value, source, index_in_file: 0, prefix: String::new(), is_implied: true }
    }

    /// The `file:line` of a field such as `spec.ports[1].name`, or of its closest ancestor that exists. This parses
    /// the file again, so it is meant for errors.
    pub fn at(&self, path: &str) -> String {
        let (file, text) = &*self.source;
        let documents =
            parse_all::<serde_saphyr::Spanned<Lines>>(text, DuplicateKeyPolicy::LastWins).unwrap_or_default();
        let line = documents.get(self.index_in_file).map_or(1, |document| {
            document.value.find(&format!("{}{path}", self.prefix)).unwrap_or(document.referenced.line())
        });
        format!("{}:{line}", file.display())
    }

    pub fn file(&self) -> &Path {
        &self.source.0
    }

    pub fn api_version(&self) -> &str {
        text(&self.value["apiVersion"])
    }

    pub fn kind(&self) -> &str {
        text(&self.value["kind"])
    }

    pub fn name(&self) -> &str {
        text(&self.value["metadata"]["name"])
    }

    /// Whether the document is meant as a Kubernetes object, unlike a file of settings for another program.
    pub fn looks_like_an_object(&self) -> bool {
        let mut keys = self.value.as_object().into_iter().flatten().map(|(key, _)| key.to_lowercase());
        keys.any(|key| matches!(&*key, "apiversion" | "kind"))
    }

    pub fn is_definition(&self) -> bool {
        self.kind() == "CustomResourceDefinition"
    }

    pub fn controller_kind(&self) -> Option<ControllerKind> {
        ControllerKind::ALL.into_iter().find(|kind| kind.name() == self.kind() && self.api_version() == API_VERSION)
    }

    /// `None` unless this is a controller whose spec can be read.
    pub fn controller_spec(&self) -> Option<Spec> {
        Spec::parse(self.controller_kind()?, &self.value["spec"]).ok()
    }

    /// Whether this is a controller with a hook that is no script.
    pub fn has_web_hooks(&self) -> bool {
        self.controller_spec()
            .is_some_and(|spec| spec.hooks().is_some_and(|it| it.all().any(|it| it.webhook.is_some())))
    }

    /// Whether this is the controller that `argument` stands for, as `NAME` or `KIND/NAME`.
    pub fn is_controller_called(&self, argument: &str) -> bool {
        self.controller_kind().is_some_and(|kind| kind.identifies(self.name(), argument))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CLEAN: &str = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\nmode: 0644\nflag: yes\ntext: |\n  x\n  z\n";

    fn objects(text: &str) -> Result<Vec<Document>> {
        let lists = Document::parse(Path::new("f"), text.into())?.into_iter().map(Document::into_objects);
        Ok(lists.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "mode": 420, "flag": true, "text": "x\nz\n"});
        for text in [
            CLEAN.to_owned(),
            format!("\u{feff}{CLEAN}"),
            CLEAN.replace('\n', "\r\n"),
            CLEAN.replace("metadata:\n  name: a", "metadata:\n  <<: &base {name: a}"),
            format!("# comment\n---\n---\n{CLEAN}---\n# nothing\n"),
            format!("mode: 1\n{CLEAN}"),
            format!("{pod:#}").replace("  ", "\t"),
            json!({"apiVersion": "v1", "kind": "List", "items": [pod]}).to_string(),
        ] {
            assert_eq!(Vec::from_iter(objects(&text).unwrap().iter().map(|it| &it.value)), [&pod], "{text:?}");
        }
    }

    #[test]
    fn errors_name_the_file_and_the_line() {
        let error = |text: &str| objects(text).err().unwrap().to_string();
        assert!(error("a: 1\nb: [\n").starts_with("f: ") && error("a: 1\nb: ]\n").contains("line 2"));
        let nameless = "apiVersion: v1\nkind: Pod\nmetadata:\n  nam: a\n";
        assert_eq!(
            error(&format!("---\n---\n{CLEAN}---\n{nameless}")),
            "f:15: metadata.name is missing or not a string"
        );
        let list = "kind: List\nitems:\n- {apiVersion: v1, kind: Pod, metadata: {name: a}}\n- apiVersion: v1\n";
        assert_eq!(error(list), "f:4: kind is missing or not a string");
        assert_eq!(error("\njust text"), "f:2: apiVersion is missing or not a string");
    }

    #[test]
    fn many_documents_pass_and_an_alias_bomb_does_not() {
        assert_eq!(objects(&format!("{CLEAN}---\n").repeat(2000)).unwrap().len(), 2000);
        let level = |n: u32| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10));
        assert!(objects(&format!("{CLEAN}a0: &a0 x\n{}", String::from_iter((1..12).map(level)))).is_err());
    }
}
