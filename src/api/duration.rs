//! Durations in Go's syntax, as flags and `timeout` fields have them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

const UNITS: [(&str, u128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

/// Parses `1h30m` or `1.5s`. A negative duration gives zero, as no setting tells them apart.
pub fn parse(text: &str) -> Result<Duration> {
    let invalid =
        || format!("invalid duration {text:?}: use numbers with the units ns, us, ms, s, m or h, as in 1h30m");
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    ensure!(!rest.is_empty(), invalid());
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total: u128 = 0;
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        total += nanoseconds(number, unit).with_context(invalid)?;
        ensure!(total <= i64::MAX as u128, "the duration {text:?} is too long");
        rest = tail;
    }
    Ok(if text.starts_with('-') { Duration::ZERO } else { Duration::from_nanos(total as u64) })
}

fn nanoseconds(number: &str, unit: &str) -> Option<u128> {
    let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let fraction = &fraction[..fraction.len().min(18)];
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    Some(digits.checked_mul(*scale)? / 10u128.pow(fraction.len() as u32))
}

/// Writes a duration as Go does: `1m0s`, `1.5s`, `250ms`.
pub fn format(duration: Duration) -> String {
    let nanos = duration.as_nanos() as f64;
    let whole = duration.as_secs();
    let seconds = (duration.as_nanos() % 60_000_000_000) as f64 / 1e9;
    match whole {
        0 if nanos == 0.0 => "0s".into(),
        0 if nanos < 1e3 => format!("{nanos}ns"),
        0 if nanos < 1e6 => format!("{}µs", nanos / 1e3),
        0 => format!("{}ms", nanos / 1e6),
        1..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{seconds}s", whole / 60),
        _ => format!("{}h{}m{seconds}s", whole / 3600, whole / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_and_print_as_in_go() {
        for (text, printed) in [
            ("0", "0s"),
            ("60s", "1m0s"),
            ("1h30m", "1h30m0s"),
            ("1.5s", "1.5s"),
            (".25s", "250ms"),
            ("+1.s", "1s"),
            ("1500us", "1.5ms"),
            ("7µs", "7µs"),
            ("3ns", "3ns"),
            ("-5s", "0s"),
        ] {
            assert_eq!(format(parse(text).unwrap()), printed, "{text}");
        }
    }

    #[test]
    fn malformed_durations_are_refused() {
        for text in ["", "5", "1d", "s", ".s", "1.2.3s", "1 s", "--1s", "9999999h"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
