//! Takes the values out of every Secret in a tree, wherever it is: in a request, a list or an annotation.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use url::Url;

use crate::merge::canonical;

pub const MARK: &str = "***";

#[derive(Clone, Copy, PartialEq)]
pub enum Mask {
    Plain,
    /// `data` stays valid base64, so that a hook can be run on the result.
    Decodable,
}

impl Mask {
    pub fn over(self, mut value: Value) -> Value {
        self.apply(&mut value);
        value
    }

    fn apply(self, value: &mut Value) {
        let fields = match value {
            Value::Array(items) => return items.iter_mut().for_each(|item| self.apply(item)),
            Value::Object(fields) => fields,
            _ => return,
        };
        let is_secret = fields.get("kind").is_some_and(|kind| kind == "Secret");
        for (name, field) in fields {
            match (&**name, field) {
                ("data", field) if is_secret && self == Self::Decodable => blank(field, &BASE64_STANDARD.encode(MARK)),
                ("data" | "stringData", field) if is_secret => blank(field, MARK),
                ("metadata", Value::Object(metadata)) => {
                    let annotations = metadata.get_mut("annotations").and_then(Value::as_object_mut);
                    annotations.into_iter().flatten().for_each(|(key, text)| self.annotation(key, text, is_secret));
                }
                ("url", Value::String(text)) => hide_password(text),
                (_, field) => self.apply(field),
            }
        }
    }

    /// Masks an annotation. kubectl, Boathook and other tools keep a copy of the whole object in an annotation.
    fn annotation(self, key: &str, annotation: &mut Value, is_on_secret: bool) {
        let Value::String(text) = annotation else { return };
        let is_record = key.ends_with("last-applied-configuration");
        match serde_json::from_str::<Value>(text) {
            Ok(copy) if copy["kind"].is_string() || !is_on_secret => {
                let masked = self.over(copy.clone());
                if masked != copy {
                    *text = canonical::to_string(&masked);
                }
            }
            _ if is_record || (is_on_secret && text.trim_start().starts_with('{')) => *text = MARK.into(),
            _ => {}
        }
    }
}

fn blank(values: &mut Value, mark: &str) {
    match values {
        Value::Object(values) => values.values_mut().for_each(|value| *value = mark.into()),
        Value::Null => {}
        other => *other = mark.into(),
    }
}

fn hide_password(text: &mut String) {
    if let Some(mut url) = Url::parse(text).ok().filter(|url| url.password().is_some()) {
        _ = url.set_password(Some("xxxxx"));
        *text = url.into();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::merge::last_applied::ANNOTATION;

    #[test]
    fn no_place_keeps_a_secrets_value() {
        let secret = json!({"kind": "Secret", "data": {"k": "hunter2"}, "stringData": {"k": "hunter2"}});
        let annotated =
            |kind: &str, key: &str, text: String| json!({"kind": kind, "metadata": {"annotations": {key: text}}});
        for value in [
            json!({"related": {"Secret.v1": {"a": secret}}, "children": [secret]}),
            json!({"kind": "Secret", "data": "hunter2"}),
            annotated("Secret", ANNOTATION, secret.to_string()),
            annotated("Secret", "kubectl.kubernetes.io/last-applied-configuration", "hunter2, cut off".into()),
            annotated("Secret", "tool/original", json!({"data": {"k": "hunter2"}}).to_string()),
            annotated("Thing", ANNOTATION, json!({"spec": {"template": secret}}).to_string()),
            json!({"controller": {"webhook": {"url": "http://ann:hunter2@hook/sync"}}}),
        ] {
            for mask in [Mask::Plain, Mask::Decodable] {
                assert!(!mask.over(value.clone()).to_string().contains("hunter2"), "{value}");
            }
        }
    }

    #[test]
    fn keys_and_other_kinds_stay() {
        let plain = json!({"kind": "ConfigMap", "metadata": {"annotations": {"a": "{ \"b\": 1 }"}}, "data": {"url": "HTTP://a"}});
        assert_eq!(Mask::Plain.over(plain.clone()), plain);
        assert_eq!(
            Mask::Decodable.over(json!({"kind": "Secret", "data": {"k": "eA=="}}))["data"],
            json!({"k": "Kioq"})
        );
    }
}
