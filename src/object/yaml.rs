//! Reads objects from YAML or JSON text, as kubectl would.

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

/// The objects of every document, with lists unwrapped and empty documents skipped.
pub fn objects(text: &str) -> Result<Vec<Value>> {
    // kubectl reads YAML 1.1, where a file mode such as 0644 is octal. A snippet might show a Secret.
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    let documents: Vec<Value> =
        serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| anyhow!("{error}"))?;
    let mut objects = Vec::new();
    for (index, document) in documents.into_iter().filter(|document| !document.is_null()).enumerate() {
        for object in unwrap_list(document) {
            for field in ["/apiVersion", "/kind", "/metadata/name"] {
                let present = object.pointer(field).is_some_and(Value::is_string);
                ensure!(present, "document {}: {} is missing or not a string", index + 1, field[1..].replace('/', "."));
            }
            objects.push(object);
        }
    }
    Ok(objects)
}

fn unwrap_list(mut document: Value) -> Vec<Value> {
    let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    match document.get_mut("items") {
        Some(Value::Array(items)) if is_list => std::mem::take(items),
        _ => vec![document],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CLEAN: &str = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\nmode: 0644\nflag: yes\ntext: |\n  x\n  z\n";

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "mode": 420, "flag": true, "text": "x\nz\n"});
        for text in [
            CLEAN.to_owned(),
            format!("\u{feff}{CLEAN}"),
            CLEAN.replace('\n', "\r\n"),
            format!("# comment\n---\n---\n{CLEAN}---\n# nothing\n"),
            format!("{pod:#}"),
            json!({"apiVersion": "v1", "kind": "List", "items": [pod]}).to_string(),
        ] {
            assert_eq!(objects(&text).unwrap(), std::slice::from_ref(&pod), "{text:?}");
        }
    }

    #[test]
    fn errors_name_the_place() {
        assert!(objects("a: 1\nb: [\n").unwrap_err().to_string().contains("line"));
        let error = objects(&format!("{CLEAN}---\napiVersion: v1\nkind: Pod\n")).unwrap_err();
        assert_eq!(error.to_string(), "document 2: metadata.name is missing or not a string");
    }
}
