//! Turns what a script returns into JSON, and refuses what `JSON.stringify` would quietly turn into something else.
//!
//! `JSON.stringify` writes a promise or a Map as `{}`, and NaN as `null`. In a reply, those would remove fields or whole
//! children.

use std::collections::HashMap;

use rquickjs::{Coerced, Ctx, Exception, Function, Object, Type, Value};
use serde_json::value::RawValue;

/// JavaScript's `Number.MAX_SAFE_INTEGER`. A larger integer may have been rounded.
const LARGEST_EXACT_INTEGER: f64 = 9_007_199_254_740_991.0;
/// 2^64. Kubernetes has no larger integer, so a larger number is meant as a float.
const LARGEST_INTEGER: f64 = 18_446_744_073_709_551_616.0;

/// Returns the reply as JSON. The inner error says what is wrong with the reply, such as `returned nothing`.
pub fn to_json<'js>(
    ctx: &Ctx<'js>,
    returned: Value<'js>,
    required_list: Option<&str>,
) -> rquickjs::Result<Result<String, String>> {
    if returned.type_of() != Type::Object {
        let what = if returned.is_undefined() { "nothing" } else { returned.type_name() };
        return Ok(Err(format!("returned {what}, and must return an object")));
    }
    let json = stringify(ctx, returned)?;
    let Ok(fields) = serde_json::from_str::<HashMap<String, &RawValue>>(&json) else {
        return Ok(Err("returned an object whose JSON is no object".into()));
    };
    match required_list {
        Some(list) if fields.get(list).is_none_or(|value| value.get() == "null") => {
            Ok(Err(format!("returned no `{list}`. If there should be none, return `{list}: []`")))
        }
        _ => Ok(Ok(json)),
    }
}

/// As `JSON.stringify`, but it throws where that would lose a value. A field that is `undefined` is left out.
pub fn stringify<'js>(ctx: &Ctx<'js>, value: Value<'js>) -> rquickjs::Result<String> {
    let json = ctx.json_stringify_replacer(value, Function::new(ctx.clone(), check)?)?;
    json.ok_or_else(|| Exception::throw_type(ctx, "undefined has no form in JSON"))?.to_string()
}

/// The replacer of `JSON.stringify`, which calls it for each value. It throws for a value that JSON lacks.
fn check<'js>(ctx: Ctx<'js>, key: Value<'js>, value: Value<'js>) -> rquickjs::Result<Value<'js>> {
    let problem = match value.type_of() {
        Type::Promise => "a promise: await it",
        Type::Function | Type::Constructor => "a function: call it",
        Type::Symbol => "a symbol",
        Type::Exception => "an Error: throw it, or use its message",
        Type::Float => match value.as_float().unwrap_or_default().abs() {
            number if !number.is_finite() => "NaN or infinite",
            number if number > LARGEST_EXACT_INTEGER && number <= LARGEST_INTEGER => {
                "an integer above 2^53, which may have been rounded: use a BigInt"
            }
            _ => return Ok(value),
        },
        Type::BigInt => {
            let raw_json: Function = ctx.globals().get::<_, Object>("JSON")?.get("rawJSON")?;
            return raw_json.call((value.get::<Coerced<String>>()?.0,));
        }
        Type::Object if is_iterable(&value)? => "a Map, a Set or an iterator: use an object or an array",
        _ => return Ok(value),
    };
    let key = key.get::<Coerced<String>>()?.0;
    let subject = if key.is_empty() { "the value".into() } else { format!("the value of {key:?}") };
    Err(Exception::throw_type(&ctx, &format!("{subject} is {problem}")))
}

fn is_iterable(value: &Value) -> rquickjs::Result<bool> {
    value.as_object().map_or(Ok(false), |object| object.contains_key(rquickjs::atom::PredefinedAtom::SymbolIterator))
}
