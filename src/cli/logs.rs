//! Log lines in the shapes that zap gives Metacontroller's, so that log pipelines keep working.

use std::fmt;

use clap::{ArgAction, Args, ValueEnum};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use super::go_syntax::go_bool;
use super::traces::Traces;
use crate::trace::TRACES;

#[derive(Args)]
pub struct LogFlags {
    /// debug, info, error, panic, or a number: 1 to 5 are debug, and from 6 hook bodies are logged [default: info]
    #[arg(long, value_name = "LEVEL", value_parser = parse_level)]
    zap_log_level: Option<LevelFilter>,
    /// Make console and debug the defaults
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true", value_parser = go_bool)]
    zap_devel: bool,
    /// The form of a log line [default: json]
    #[arg(long, value_name = "FORM", ignore_case = true)]
    zap_encoder: Option<Encoder>,
    /// The form of a log line's time
    #[arg(long, value_name = "FORM", default_value = "rfc3339", ignore_case = true)]
    zap_time_encoding: TimeEncoding,
    /// Accepted for compatibility: errors carry their causes instead of a stack trace
    #[arg(long, value_name = "LEVEL", value_parser = ["info", "error", "panic"], ignore_case = true)]
    pub zap_stacktrace_level: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Encoder {
    Json,
    Console,
}

#[derive(Clone, Copy, ValueEnum)]
enum TimeEncoding {
    Epoch,
    Millis,
    Nanos,
    Iso8601,
    Rfc3339,
    Rfc3339nano,
}

fn parse_level(text: &str) -> Result<LevelFilter, &'static str> {
    match (&*text.to_lowercase(), text.parse::<u32>()) {
        ("debug", _) | (_, Ok(1..=5)) => Ok(LevelFilter::DEBUG),
        (_, Ok(6..)) => Ok(LevelFilter::TRACE),
        ("info", _) => Ok(LevelFilter::INFO),
        // A failed sync is a warning here, and an error in Metacontroller.
        ("error", _) => Ok(LevelFilter::WARN),
        ("panic", _) => Ok(LevelFilter::OFF),
        _ => Err("use debug, info, error, panic, or a number above 0"),
    }
}

impl LogFlags {
    pub fn install(&self, traces: Option<&Traces>) {
        let default_level = if self.zap_devel { LevelFilter::DEBUG } else { LevelFilter::INFO };
        let default_encoder = if self.zap_devel { Encoder::Console } else { Encoder::Json };
        let format = ZapFormat { encoder: self.zap_encoder.unwrap_or(default_encoder), time: self.zap_time_encoding };
        // Libraries stay silent: they may log bodies and headers.
        let ours = Targets::new().with_target("boathook", self.zap_log_level.unwrap_or(default_level));
        let lines = tracing_subscriber::fmt::layer().event_format(format).with_writer(std::io::stderr);
        // A filter on one layer only hides a span from that layer. This one is on all layers, so that without traces a
        // sync does not pay for making its spans.
        let global_filter =
            ours.clone().with_target(TRACES, if traces.is_some() { LevelFilter::TRACE } else { LevelFilter::OFF });
        tracing_subscriber::registry()
            .with(traces.map(Traces::layer))
            .with(lines.with_filter(ours))
            .with(global_filter)
            .init();
    }
}

/// Formats a log line as zap's JSON or console encoder does.
struct ZapFormat {
    encoder: Encoder,
    time: TimeEncoding,
}

/// The fields of an event, with its text under `message`.
#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0.insert(field.name().into(), format!("{value:?}").into());
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for ZapFormat {
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut line: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let message = fields.0.remove("message").unwrap_or_default();
        let level = event.metadata().level();
        let now = Timestamp::now();
        let time: Value = match self.time {
            TimeEncoding::Epoch => (now.as_microsecond() as f64 / 1e6).into(),
            TimeEncoding::Millis => (now.as_microsecond() as f64 / 1e3).into(),
            TimeEncoding::Nanos => (now.as_nanosecond() as i64).into(),
            TimeEncoding::Iso8601 => format!("{now:.3}").into(),
            TimeEncoding::Rfc3339 => format!("{now:.0}").into(),
            TimeEncoding::Rfc3339nano => format!("{now}").into(),
        };
        match self.encoder {
            Encoder::Json => {
                write!(line, r#"{{"level":"{}","ts":{time},"msg":{message}"#, level.as_str().to_lowercase())?;
                fields.0.iter().try_for_each(|(name, value)| write!(line, r#","{name}":{value}"#))?;
                writeln!(line, "}}")
            }
            Encoder::Console => {
                let message = message.as_str().unwrap_or_default().replace(char::is_control, " ");
                writeln!(line, "{}\t{level}\t{message}\t{}", time.to_string().trim_matches('"'), Value::from(fields.0))
            }
        }
    }
}
