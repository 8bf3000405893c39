use crate::support::command::boathook;
use crate::support::program::Program;
use crate::support::*;

const SCRIPT: &str = r#"case $HOOK_PATH in
/echo) cat ;;
/deaf) echo {} ;;
/fail) echo "no good" >&2; exit 3 ;;
/hang) sleep 600 ;;
esac"#;

#[tokio::test]
async fn a_program_becomes_a_hook_on_loopback() {
    let (_server, url) = Program::serve(&["--timeout=3s", "--", "sh", "-c", SCRIPT]).await;
    assert!(url.starts_with("http://127.0.0.1:"));
    let client = http_client();
    // More than a pipe holds, and what a shell would run.
    let request = json!({"text": "$(exit 1); ".repeat(100_000)}).to_string();
    for (path, code, body) in [
        ("echo", 200, &*request),
        ("deaf", 200, "{}\n"),
        ("fail", 500, "exit status: 3: no good\n"),
        ("silent", 500, "the program printed no reply. "),
        ("hang", 500, "the program took over 3s"),
    ] {
        let reply = client.post(format!("{url}/{path}")).body(request.clone()).send().await.unwrap();
        assert_eq!((reply.status().as_u16(), &*reply.text().await.unwrap()), (code, body));
    }
    let from_a_page = client.post(format!("{url}/echo")).header("origin", "http://example.com");
    assert_eq!(from_a_page.send().await.unwrap().status(), 403);
    assert_eq!(client.get(format!("{url}/echo")).send().await.unwrap().status(), 405);
    boathook("serve -- no-such-program", "").await.fails_with("cannot run no-such-program");
}
