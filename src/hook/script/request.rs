//! Turns the bytes of a request into the argument of a script's function.
//!
//! Most of a request is children that a script only counts or never looks at, and parsing them is a fifth of the cost
//! of a call. So each child, each related object and the controller is parsed when the script first reads it.

use std::collections::BTreeMap;
use std::fmt;

use rquickjs::function::This;
use rquickjs::object::{Accessor, Property};
use rquickjs::{Ctx, Exception, Object, Result, Value};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

pub struct Request<'js> {
    pub argument: Object<'js>,
    /// The key of the list that the reply must have, if the controller declares any kind of children.
    pub required_list: Option<&'static str>,
}

/// One field of a request, read as far as is needed to tell its objects apart.
enum Field<'a> {
    Whole(&'a RawValue),
    /// By kind, and then by name. Metacontroller sends `null` for a map that it has not made.
    Objects(Option<BTreeMap<String, BTreeMap<String, &'a RawValue>>>),
}

/// Splits a request into its fields, in one pass.
struct Splitter;

impl<'de> Visitor<'de> for Splitter {
    type Value = Vec<(String, Field<'de>)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a request")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> std::result::Result<Self::Value, A::Error> {
        let mut fields = Vec::new();
        while let Some(name) = map.next_key::<String>()? {
            let has_objects = matches!(&*name, "children" | "attachments" | "related");
            fields.push((
                name,
                if has_objects { Field::Objects(map.next_value()?) } else { Field::Whole(map.next_value()?) },
            ));
        }
        Ok(fields)
    }
}

pub fn read<'js>(ctx: &Ctx<'js>, json: &[u8]) -> Result<Request<'js>> {
    let fields = serde_json::Deserializer::from_slice(json).deserialize_map(Splitter);
    let mut request = Request { argument: Object::new(ctx.clone())?, required_list: None };
    for (name, field) in fields.map_err(|_| Exception::throw_type(ctx, "the request is not that of a hook"))? {
        match field {
            Field::Whole(controller) if name == "controller" => {
                request.required_list = required_list(controller);
                define_lazily(&request.argument, &name, controller)?;
            }
            Field::Whole(value) => request.argument.set(name, ctx.json_parse(value.get())?)?,
            Field::Objects(groups) => {
                let by_kind = Object::new(ctx.clone())?;
                for (kind, objects) in groups.unwrap_or_default() {
                    let by_name = Object::new(ctx.clone())?;
                    objects.iter().try_for_each(|(name, object)| define_lazily(&by_name, name, object))?;
                    by_kind.set(kind, by_name)?;
                }
                request.argument.set(name, by_kind)?;
            }
        }
    }
    Ok(request)
}

/// Defines a getter and a setter, each of which puts a plain property in their place.
fn define_lazily<'js>(object: &Object<'js>, name: &str, json: &RawValue) -> Result<()> {
    let json = json.get().to_owned();
    let key = name.to_owned();
    let get = move |This(object): This<Object<'js>>| {
        let value = object.ctx().json_parse(json.as_str())?;
        // If the script has frozen the object, the getter stays.
        if define(&object, &key, value.clone()).is_err() {
            object.ctx().catch();
        }
        Result::Ok(value)
    };
    let key = name.to_owned();
    let set = move |This(object): This<Object<'js>>, value: Value<'js>| define(&object, &key, value);
    object.prop(name, Accessor::new(get, set).enumerable().configurable())
}

fn define<'js>(object: &Object<'js>, name: &str, value: Value<'js>) -> Result<()> {
    object.prop(name, Property::from(value).writable().enumerable().configurable())
}

fn required_list(controller: &RawValue) -> Option<&'static str> {
    #[derive(Deserialize)]
    struct Controller {
        spec: Rules,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Rules {
        child_resources: Option<Vec<IgnoredAny>>,
        attachments: Option<Vec<IgnoredAny>>,
    }
    let rules = serde_json::from_str::<Controller>(controller.get()).ok()?.spec;
    let lists = [("children", rules.child_resources), ("attachments", rules.attachments)];
    lists.into_iter().find(|(_, rules)| rules.as_ref().is_some_and(|rules| !rules.is_empty())).map(|(list, _)| list)
}
