//! Words a hook's error reply for an Event.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;

use crate::hook::seam::{Refusal, is_sensitive_reply};

/// How much of a body is quoted.
const QUOTED_BYTES: usize = 300;
/// Far more than an Event takes. The detail is shortened only after Secrets are masked in it, since a value that is
/// cut in two would not be found.
const LONGEST_DETAIL: usize = 64 << 10;
/// RFC 9457. A hook that answers with it has chosen to publish the `detail`.
const PROBLEM: &str = "application/problem+json";

/// Gives the `detail` of a problem, or else quotes the start of the body unless that may leak a Secret.
pub fn refusal(status: StatusCode, headers: &HeaderMap, body: Bytes, involves_secrets: bool) -> Refusal {
    let explanation = if let Some(detail) = problem_detail(headers, &body) {
        format!(": {}", &detail[..detail.floor_char_boundary(LONGEST_DETAIL)])
    } else if body.is_empty() {
        String::new()
    } else if is_sensitive_reply(involves_secrets, &body) {
        format!(" (the body is withheld, since Secrets are involved). To publish a cause, answer with {PROBLEM}")
    } else {
        let start = String::from_utf8_lossy(&body[..body.len().min(QUOTED_BYTES)]);
        format!(": {:?}{}", start.trim(), if body.len() > QUOTED_BYTES { "…" } else { "" })
    };
    Refusal { summary: format!("it answered {status}{explanation}"), body }
}

fn problem_detail(headers: &HeaderMap, body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Problem {
        detail: String,
    }
    let media_type = headers.get(CONTENT_TYPE)?.to_str().ok()?.split(';').next()?;
    if !media_type.trim().eq_ignore_ascii_case(PROBLEM) {
        return None;
    }
    Some(serde_json::from_slice::<Problem>(body).ok()?.detail).filter(|detail| !detail.trim().is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_detail_of_a_problem_is_published_where_secrets_are_involved() {
        let problem = r#"{"detail": "no such plan", "trace": "hunter2"}"#;
        for (content_type, body, explanation) in [
            (PROBLEM, problem, ": no such plan"),
            ("Application/Problem+JSON; charset=utf-8", problem, ": no such plan"),
            ("application/json", problem, " (the body is withheld"),
            (PROBLEM, r#"{"detail": ["hunter2"]}"#, " (the body is withheld"),
            (PROBLEM, "hunter2", " (the body is withheld"),
        ] {
            let headers = HeaderMap::from_iter([(CONTENT_TYPE, content_type.parse().unwrap())]);
            let summary = refusal(StatusCode::BAD_REQUEST, &headers, body.into(), true).summary;
            assert!(summary.starts_with(&format!("it answered 400 Bad Request{explanation}")), "{summary}");
            assert!(!summary.contains("hunter2"));
        }
    }

    #[test]
    fn a_secret_that_the_hook_has_made_is_not_quoted_although_the_request_had_none() {
        let summary =
            |body: &'static str| refusal(StatusCode::BAD_REQUEST, &HeaderMap::new(), body.into(), false).summary;
        let withheld = summary("bad child {'kind': 'Secret', 'stringData': {'k': 'hunter2'}}");
        assert!(withheld.contains("the body is withheld") && !withheld.contains("hunter2"), "{withheld}");
        assert_eq!(summary("name a Secret in the spec"), "it answered 400 Bad Request: \"name a Secret in the spec\"");
    }
}
