//! Spells the bounds of histogram buckets as Go's client does.
//!
//! Prometheus 2 keeps the label `le` as text, so a rule for `le="1"` finds nothing in the `le="1.0"` that
//! prometheus-client writes.

const BEFORE_BOUND: &str = "{le=\"";

/// Respells each bucket's bound on a page of metrics.
pub fn respelled(page: &str) -> String {
    let mut result = String::with_capacity(page.len());
    for line in page.split_inclusive('\n') {
        match split_at_bound(line) {
            Some((name, bound, rest)) => result.extend([name, BEFORE_BOUND, &spelling(bound), "\"", rest]),
            None => result.push_str(line),
        }
    }
    result
}

/// A bucket's name, its bound, and the rest of its line. `le` is always the first label.
fn split_at_bound(line: &str) -> Option<(&str, f64, &str)> {
    let (name, labels) = line.split_at(line.find('{')?);
    let (bound, rest) = labels.strip_prefix(BEFORE_BOUND)?.split_once('"')?;
    Some((name, bound.parse().ok().filter(|bound: &f64| bound.is_finite())?, rest))
}

/// Go's `%g`, for the range that our bounds are in.
fn spelling(bound: f64) -> String {
    match format!("{bound:e}").split_once("e-") {
        Some((digits, exponent)) if bound < 1e-4 => format!("{digits}e-{exponent:0>2}"),
        _ => bound.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bound_is_respelled() {
        for (bound, expected) in
            [("1.0", "1"), ("1000.0", "1000"), ("0.005", "0.005"), ("1e-8", "1e-08"), ("+Inf", "+Inf")]
        {
            let line = |bound| format!("a_bucket{{le=\"{bound}\",url=\"{{le=\"2.0\"\"}} 1.0\n");
            assert_eq!(respelled(&line(bound)), line(expected));
        }
    }
}
