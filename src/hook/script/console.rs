//! The `console` of a script.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rquickjs::function::Rest;
use rquickjs::{Coerced, Ctx, Function, Object, Value};

const METHODS: [&str; 5] = ["log", "info", "warn", "error", "debug"];
/// The limits for one call. A line that does not fit is left out whole, since a Secret's value that is cut in two
/// could not be masked.
const MOST_LINES: usize = 200;
const MOST_BYTES: usize = 64 << 10;

/// What one call has logged.
#[derive(Default)]
pub struct Console {
    lines: RefCell<Vec<String>>,
    bytes: Cell<usize>,
    dropped_lines: Cell<usize>,
}

impl Console {
    fn log(&self, values: &[Value]) {
        let mut line = String::new();
        for (index, value) in values.iter().enumerate() {
            // The line is built outside of QuickJS and its memory limit, so it stops growing once it cannot fit.
            if line.len() <= MOST_BYTES {
                line += if index == 0 { "" } else { " " };
                line += &text_of(value);
            }
        }
        let mut lines = self.lines.borrow_mut();
        if lines.len() < MOST_LINES && self.bytes.get() + line.len() <= MOST_BYTES {
            self.bytes.update(|bytes| bytes + line.len());
            lines.push(line);
        } else {
            self.dropped_lines.update(|count| count + 1);
        }
    }

    pub fn take_lines(&self) -> Vec<String> {
        let mut lines = self.lines.take();
        if let count @ 1.. = self.dropped_lines.get() {
            lines.push(format!(
                "({count} more left out: a call can log {MOST_LINES} lines and {} KiB)",
                MOST_BYTES >> 10
            ));
        }
        lines
    }
}

/// Defines the global `console`. Without a `Console` to write to, its methods do nothing.
pub fn install<'js>(ctx: &Ctx<'js>, console: Option<Rc<Console>>) -> rquickjs::Result<()> {
    let log = Function::new(ctx.clone(), move |Rest(values): Rest<Value<'js>>| {
        if let Some(console) = &console {
            console.log(&values);
        }
    })?;
    let object = Object::new(ctx.clone())?;
    for method in METHODS {
        object.set(method, log.clone())?;
    }
    ctx.globals().set("console", object)
}

/// A value as one would want to read it: an object as JSON, and anything else as `String(value)` gives it.
pub fn text_of(value: &Value) -> String {
    let as_string = || value.get::<Coerced<String>>().map(|text| text.0);
    let is_data = value.is_object() && !value.is_error() && !value.is_function() && !value.is_promise();
    let text = match is_data {
        true => value.ctx().json_stringify(value).and_then(|json| json.map_or_else(as_string, |json| json.to_string())),
        false => as_string(),
    };
    text.unwrap_or_else(|_| {
        // The exception, as for an object that contains itself, must not stay pending.
        value.ctx().catch();
        format!("[{} that cannot be printed]", value.type_name())
    })
}
