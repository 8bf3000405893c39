//! The built-in module `boathook`. `hooks/script/boathook.d.ts` declares the same functions for editors.

use std::cell::RefCell;

use base64::prelude::{BASE64_STANDARD, Engine};
use rquickjs::function::Opt;
use rquickjs::module::{Declarations, Exports, ModuleDef};
use rquickjs::{Ctx, Exception, Function, Result, Value};
use sha2::{Digest, Sha256};

use super::reply;
use crate::object::secret_values::SecretValues;
use crate::{api, files};

pub const NAME: &str = "boathook";
pub(super) const FUNCTIONS: [&str; 7] =
    ["base64Encode", "base64Decode", "sha256", "parseYaml", "parseAllYaml", "toYaml", "randomToken"];

/// YAML is parsed and printed outside of QuickJS, where its memory limit does not reach. No object in a cluster is
/// larger than this.
const LARGEST_YAML_BYTES: usize = 3 << 20;
const DEFAULT_TOKEN_LENGTH: f64 = 32.0;
const LONGEST_TOKEN: f64 = 1024.0;
const MEMORY_FOR_TOKENS: usize = 1 << 20;

thread_local! {
    /// The tokens that the running call has made.
    static TOKENS: RefCell<SecretValues> = RefCell::new(SecretValues::within(MEMORY_FOR_TOKENS));
}

/// The tokens that were made since this was last called.
pub fn take_tokens() -> SecretValues {
    TOKENS.replace(SecretValues::within(MEMORY_FOR_TOKENS))
}

pub struct Library;

impl ModuleDef for Library {
    fn declare(declarations: &Declarations) -> Result<()> {
        FUNCTIONS.into_iter().try_for_each(|name| declarations.declare(name).map(drop))
    }

    fn evaluate<'js>(ctx: &Ctx<'js>, exports: &Exports<'js>) -> Result<()> {
        exports.export("base64Encode", Function::new(ctx.clone(), base64_encode)?)?;
        exports.export("base64Decode", Function::new(ctx.clone(), base64_decode)?)?;
        exports.export("sha256", Function::new(ctx.clone(), sha256)?)?;
        exports.export("parseYaml", Function::new(ctx.clone(), parse_yaml)?)?;
        exports.export("parseAllYaml", Function::new(ctx.clone(), parse_all_yaml)?)?;
        exports.export("toYaml", Function::new(ctx.clone(), to_yaml)?)?;
        exports.export("randomToken", Function::new(ctx.clone(), random_token)?)?;
        Ok(())
    }
}

/// The error of one of the functions. `cause` must not quote the argument, which is often a Secret's value.
fn throw(ctx: &Ctx, function: &str, cause: impl std::fmt::Display) -> rquickjs::Error {
    Exception::throw_message(ctx, &format!("{function}: {cause}"))
}

fn string_argument<'js>(ctx: &Ctx<'js>, function: &str, argument: Opt<Value<'js>>) -> Result<String> {
    let argument = argument.0.unwrap_or_else(|| Value::new_undefined(ctx.clone()));
    match argument.as_string() {
        Some(text) => text.to_string(),
        None => Err(throw(ctx, function, format!("it takes a string, and was given {}", argument.type_name()))),
    }
}

fn base64_encode<'js>(ctx: Ctx<'js>, text: Opt<Value<'js>>) -> Result<String> {
    Ok(BASE64_STANDARD.encode(string_argument(&ctx, "base64Encode", text)?))
}

fn base64_decode<'js>(ctx: Ctx<'js>, text: Opt<Value<'js>>) -> Result<String> {
    const FUNCTION: &str = "base64Decode";
    // The API server skips line breaks too, since `base64` wraps its output.
    let bytes = BASE64_STANDARD.decode(string_argument(&ctx, FUNCTION, text)?.replace(['\r', '\n'], ""));
    let bytes = bytes.map_err(|_| throw(&ctx, FUNCTION, "the text is not base64"))?;
    String::from_utf8(bytes).map_err(|_| throw(&ctx, FUNCTION, "the data is not UTF-8: pass it on undecoded"))
}

fn sha256<'js>(ctx: Ctx<'js>, text: Opt<Value<'js>>) -> Result<String> {
    Ok(hex::encode(Sha256::digest(string_argument(&ctx, "sha256", text)?)))
}

fn yaml_documents<'js>(ctx: &Ctx<'js>, function: &str, text: Opt<Value<'js>>) -> Result<Vec<serde_json::Value>> {
    let text = string_argument(ctx, function, text)?;
    check_yaml_size(ctx, function, &text)?;
    files::yaml_values(&text).map_err(|error| throw(ctx, function, error))
}

fn check_yaml_size(ctx: &Ctx, function: &str, text: &str) -> Result<()> {
    if text.len() > LARGEST_YAML_BYTES {
        return Err(throw(ctx, function, format!("it takes at most {} MiB", LARGEST_YAML_BYTES >> 20)));
    }
    Ok(())
}

fn parse_yaml<'js>(ctx: Ctx<'js>, text: Opt<Value<'js>>) -> Result<Value<'js>> {
    match &yaml_documents(&ctx, "parseYaml", text)?[..] {
        [] => Ok(Value::new_null(ctx)),
        [document] => ctx.json_parse(document.to_string()),
        _ => Err(throw(&ctx, "parseYaml", "the text has several documents: use parseAllYaml")),
    }
}

fn parse_all_yaml<'js>(ctx: Ctx<'js>, text: Opt<Value<'js>>) -> Result<Value<'js>> {
    ctx.json_parse(serde_json::Value::from(yaml_documents(&ctx, "parseAllYaml", text)?).to_string())
}

fn to_yaml<'js>(ctx: Ctx<'js>, value: Value<'js>) -> Result<String> {
    let json = reply::stringify(&ctx, value)?;
    check_yaml_size(&ctx, "toYaml", &json)?;
    let tree = serde_json::from_str(&json).map_err(|error| throw(&ctx, "toYaml", error))?;
    api::yaml(&tree).map_err(|error| throw(&ctx, "toYaml", error))
}

/// Letters and digits, which need no escaping in a URL or a shell.
fn random_token<'js>(ctx: Ctx<'js>, length: Opt<Value<'js>>) -> Result<String> {
    const FUNCTION: &str = "randomToken";
    let length = length.0.filter(|it| !it.is_undefined()).map_or(Some(DEFAULT_TOKEN_LENGTH), |it| it.as_number());
    let Some(length) = length.filter(|length| length.fract() == 0.0 && (1.0..=LONGEST_TOKEN).contains(length)) else {
        return Err(throw(&ctx, FUNCTION, format!("the length must be a whole number from 1 to {LONGEST_TOKEN}")));
    };
    let length = length as usize;
    let mut token = String::new();
    while token.len() < length {
        let mut bytes = [0; 256];
        getrandom::fill(&mut bytes).map_err(|error| throw(&ctx, FUNCTION, error))?;
        // Dropping the other bytes keeps every character equally likely.
        token.extend(bytes.into_iter().filter(u8::is_ascii_alphanumeric).map(char::from));
    }
    token.truncate(length);
    TOKENS.with_borrow_mut(|tokens| tokens.add_value(token.as_bytes()));
    Ok(token)
}
