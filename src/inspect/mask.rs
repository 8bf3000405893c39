//! Takes the values of Secrets out of what is shown of a sync: out of the Secrets themselves, wherever they stand, and
//! out of every other place that a hook has copied them to.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Map, Value};
use url::Url;

use super::transcript::Transcript;
use crate::merge::canonical;
use crate::net;
use crate::object::secret_values::{ENCODED_MASK, MASK, SecretValues, may_have_a_secret};

/// The default knows no values, and so masks only the Secrets themselves and passwords in URLs.
#[derive(Default)]
pub struct Mask {
    values: SecretValues,
    has_seen_a_secret: bool,
    hides_hook_urls: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Plain,
    /// What was base64 stays valid base64.
    Decodable,
}

impl Mask {
    /// A mask for the values of every Secret that `syncs` read, were told or wrote.
    pub fn of<'a>(syncs: impl IntoIterator<Item = &'a Transcript>) -> Self {
        let mut mask = Self { hides_hook_urls: true, ..Self::default() };
        let mut seen = HashSet::new();
        for sync in syncs {
            let objects = sync.objects().filter(|object| seen.insert(Arc::as_ptr(object)));
            let bodies = objects.filter_map(|object| Some(object.body().ok()?.get().as_bytes()));
            let replies = sync.calls.iter().filter_map(|call| Some(&*call.reply.as_ref()?.body));
            bodies.chain(replies).for_each(|json| mask.learn_json(json));
            sync.desired.iter().for_each(|child| mask.learn(child));
        }
        mask
    }

    /// A mask for the values of every Secret in these JSON texts.
    pub fn of_json<'a>(texts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut mask = Self::default();
        texts.into_iter().for_each(|json| mask.learn_json(json));
        mask
    }

    fn learn_json(&mut self, json: &[u8]) {
        // The search is much quicker than parsing every object.
        if may_have_a_secret(json) {
            self.learn(&serde_json::from_slice(json).unwrap_or_default());
        }
    }

    fn learn(&mut self, value: &Value) {
        match value {
            Value::Object(fields) if is_secret(fields) => {
                self.has_seen_a_secret = true;
                self.values.add(value);
            }
            Value::Object(fields) => fields.values().for_each(|field| self.learn(field)),
            Value::Array(items) => items.iter().for_each(|item| self.learn(item)),
            _ => {}
        }
    }

    pub fn has_seen_a_secret(&self) -> bool {
        self.has_seen_a_secret
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.values.mask(text)
    }

    /// Whether `value` is a string that holds one of the Secrets' values.
    pub fn finds_a_value_in(&self, value: &Value) -> bool {
        value.as_str().is_some_and(|text| self.text(text) != text)
    }

    pub fn tree(&self, mut value: Value) -> Value {
        self.apply(&mut value, Form::Plain);
        value
    }

    /// As `tree`, but a hook can be run on the result.
    pub fn decodable_tree(&self, mut value: Value) -> Value {
        self.apply(&mut value, Form::Decodable);
        value
    }

    /// Masks the copies of values in a tree whose Secrets are masked already, as `decodable_tree` would.
    pub fn copies(&self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.copies(item)),
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| self.copies(field));
                self.keys(fields);
            }
            scalar => self.scalar(scalar, Form::Decodable),
        }
    }

    fn apply(&self, value: &mut Value, form: Form) {
        let fields = match value {
            Value::Array(items) => return items.iter_mut().for_each(|item| self.apply(item, form)),
            Value::Object(fields) => fields,
            scalar => return self.scalar(scalar, form),
        };
        let is_secret = is_secret(fields);
        for (name, field) in fields.iter_mut() {
            match (&**name, &mut *field) {
                ("data", _) if is_secret && form == Form::Decodable => blank(field, ENCODED_MASK),
                ("data" | "stringData", _) if is_secret => blank(field, MASK),
                ("metadata", Value::Object(metadata)) => {
                    for (key, text) in
                        metadata.get_mut("annotations").and_then(Value::as_object_mut).into_iter().flatten()
                    {
                        self.annotation(key, text, is_secret, form);
                    }
                }
                ("webhook", Value::Object(webhook)) if self.hides_hook_urls => hide_credentials(webhook),
                ("url", Value::String(text)) => hide_password(text),
                _ => {}
            }
            // Any of these names may also be that of an object in a request's map of children.
            self.apply(field, form);
        }
        self.keys(fields);
    }

    fn scalar(&self, value: &mut Value, form: Form) {
        let text = match &*value {
            Value::String(text) => Cow::from(text),
            Value::Number(number) if self.has_seen_a_secret => number.to_string().into(),
            _ => return,
        };
        let masked = if form == Form::Plain { self.values.mask(&text) } else { self.values.mask_decodably(&text) };
        if let Cow::Owned(masked) = masked {
            *value = masked.into();
        }
    }

    fn keys(&self, fields: &mut Map<String, Value>) {
        if fields.keys().any(|key| self.text(key) != *key) {
            *fields = std::mem::take(fields).into_iter().map(|(key, value)| (self.text(&key).into(), value)).collect();
        }
    }

    /// Masks an annotation. kubectl, Boathook and other tools keep a copy of the whole object in an annotation.
    fn annotation(&self, key: &str, annotation: &mut Value, is_on_secret: bool, form: Form) {
        let Value::String(text) = annotation else { return };
        let is_record = key.ends_with("last-applied-configuration");
        match serde_json::from_str::<Value>(text) {
            Ok(copy) if copy["kind"].is_string() || !is_on_secret => {
                let mut masked = copy.clone();
                self.apply(&mut masked, form);
                if masked != copy {
                    *text = canonical::to_string(&masked);
                }
            }
            _ if is_record || (is_on_secret && text.trim_start().starts_with('{')) => *text = MASK.into(),
            _ => {}
        }
    }
}

fn is_secret(fields: &Map<String, Value>) -> bool {
    fields.get("kind").and_then(Value::as_str).is_some_and(|kind| matches!(kind, "Secret" | "secret"))
}

/// Hides what may be a token in the address of a controller's webhook.
fn hide_credentials(webhook: &mut Map<String, Value>) {
    for field in ["url", "path"] {
        if let Some(Value::String(address)) = webhook.get_mut(field) {
            *address = net::without_credentials(address);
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

    fn mask_of(secret: &Value) -> Mask {
        let mut mask = Mask::of([]);
        mask.learn(secret);
        mask
    }

    fn annotated(kind: &str, key: &str, text: String) -> Value {
        json!({"kind": kind, "metadata": {"annotations": {key: text}}})
    }

    #[test]
    fn no_place_keeps_a_secrets_value() {
        let secret = json!({"kind": "Secret", "data": {"k": "hunter2"}, "stringData": {"k": "hunter2"}});
        for value in [
            json!({"related": {"Secret.v1": {"a": secret}}, "children": [secret]}),
            json!({"children": {"Secret.v1": {"metadata": secret, "webhook": secret, "url": secret, "data": secret}}}),
            json!({"kind": "Secret", "data": "hunter2"}),
            json!({"kind": "secret", "stringData": {"k": "hunter2"}}),
            annotated("Secret", ANNOTATION, secret.to_string()),
            annotated("Secret", "kubectl.kubernetes.io/last-applied-configuration", "hunter2, cut off".into()),
            annotated("Secret", "tool/original", json!({"data": {"k": "hunter2"}}).to_string()),
            annotated("Thing", ANNOTATION, json!({"spec": {"template": secret}}).to_string()),
            json!({"controller": {"webhook": {"url": "http://ann:hunter2@hook/sync"}}}),
            json!({"controller": {"webhook": {"url": "http://hook/sync?token=hunter2", "path": "/?hunter2"}}}),
        ] {
            let mask = Mask::of([]);
            for masked in [mask.tree(value.clone()), mask.decodable_tree(value.clone())] {
                assert!(!masked.to_string().contains("hunter2"), "{value}");
            }
        }
    }

    #[test]
    fn a_copy_of_a_value_is_masked_in_the_form_that_it_had() {
        let mask = mask_of(&json!({"kind": "Secret", "stringData": {"a": "hunter<2>", "pin": "123456"}}));
        let copies = json!({"env": ["pg://u:hunter<2>@db", "aHVudGVyPDI+", 123456, 5432], "hunter<2>": 1});
        assert_eq!(mask.tree(copies.clone()), json!({"env": ["pg://u:***@db", "***", "***", 5432], "***": 1}));
        assert_eq!(mask.decodable_tree(copies.clone())["env"][1], "Kioq");
        let recorded = mask.tree(annotated("Deployment", ANNOTATION, canonical::to_string(&copies)));
        assert!(!recorded.to_string().contains("hunter"), "{recorded}");
    }

    #[test]
    fn keys_and_other_kinds_stay() {
        let plain = json!({"kind": "ConfigMap", "metadata": {"annotations": {"a": "{ \"b\": 1 }"}}, "data": {"url": "HTTP://a?b=c"}});
        let secret = json!({"kind": "Secret", "data": {"k": "eA=="}});
        assert_eq!(mask_of(&secret).tree(plain.clone()), plain);
        assert_eq!(Mask::default().decodable_tree(secret)["data"], json!({"k": "Kioq"}));
    }
}
