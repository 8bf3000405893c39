//! JSON spelt exactly as Go's `encoding/json` spells it.
//!
//! Metacontroller compares the last-applied annotation as a string, and hashes revisions. One differing byte would
//! make it recreate children after it takes a cluster back.

use std::fmt::Write;

use serde_json::{Number, Value};

pub fn to_string(value: &Value) -> String {
    let mut text = String::with_capacity(512);
    write_value(&mut text, value);
    text
}

fn write_value(out: &mut String, value: &Value) {
    match value {
        Value::Null => out.push_str("null"),
        Value::Bool(flag) => out.push_str(if *flag { "true" } else { "false" }),
        Value::Number(number) => write_number(out, number),
        Value::String(text) => write_string(out, text),
        Value::Array(items) => write_each(out, ['[', ']'], items, write_value),
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_unstable_by_key(|(name, _)| *name);
            write_each(out, ['{', '}'], fields, |out, (name, value)| {
                write_string(out, name);
                out.push(':');
                write_value(out, value);
            });
        }
    }
}

fn write_each<T>(
    out: &mut String,
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut String, T),
) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        write(out, item);
    }
    out.push(close);
}

fn write_number(out: &mut String, number: &Number) {
    let float = number.as_f64().unwrap_or_default();
    out.push_str(&match number.as_i64() {
        Some(integer) => integer.to_string(),
        None if float.abs() >= 1e21 => format!("{float:e}").replace('e', "e+"),
        None if float != 0.0 && float.abs() < 1e-6 => format!("{float:e}"),
        None => float.to_string(),
    });
}

fn write_string(out: &mut String, text: &str) {
    out.push('"');
    for c in text.chars() {
        match c {
            '"' => out.push_str("\\\""),
            '\\' => out.push_str("\\\\"),
            '\u{8}' => out.push_str("\\b"),
            '\u{c}' => out.push_str("\\f"),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            ..' ' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => _ = write!(out, "\\u{:04x}", c as u32),
            _ => out.push(c),
        }
    }
    out.push('"');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_spelt_as_in_go() {
        for (input, expected) in [
            (r#"{ "b": [1, null, true], "é": {}, "B": [], "a": 0 }"#, r#"{"B":[],"a":0,"b":[1,null,true],"é":{}}"#),
            (r#""<a&b>\u2028\u2029""#, r#""\u003ca\u0026b\u003e\u2028\u2029""#),
            (r#""\"\\\/\b\f\n\r\t\u0001\u001F é😀""#, r#""\"\\/\b\f\n\r\t\u0001\u001f é😀""#),
            ("[1.0, 1e3, 0.5, -2.50, 0.000001]", "[1,1000,0.5,-2.5,0.000001]"),
            ("[1e-7, 1.5e-10, 1e20, 1e21, -1.25e30]", "[1e-7,1.5e-10,100000000000000000000,1e+21,-1.25e+30]"),
            ("[9223372036854775807, 9223372036854775808]", "[9223372036854775807,9223372036854776000]"),
        ] {
            assert_eq!(to_string(&serde_json::from_str(input).unwrap()), expected);
        }
    }
}
