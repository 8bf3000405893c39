//! Headless Chromium, through WebDriver.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use boathook::sandbox::process::{Scratch, Tethered, free_port};
use serde_json::{Value, json};

use super::{eventually, http_client, text, until};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --disable-dev-shm-usage --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --window-size=1280,760";

/// WebDriver's codes for these keys.
pub const TAB: char = '\u{e004}';
pub const ENTER: char = '\u{e007}';

pub struct Browser {
    http: reqwest::Client,
    url: String,
    _driver: Tethered,
    dir: Scratch,
}

impl Browser {
    pub async fn start() -> Self {
        let (port, dir) = (free_port().unwrap(), Scratch::new().unwrap());
        let mut command = Tethered::command(which::which("chromedriver").expect("install Chromium and chromedriver"));
        let driver =
            Tethered::spawn(command.args([&format!("--port={port}"), "--silent"]).env("TMPDIR", dir.path())).unwrap();
        let mut flags = Vec::from_iter(FLAGS.split_whitespace());
        // Chromium does not start as root with its sandbox.
        flags.extend((dir.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        let options = json!({"args": flags, "prefs": {"download.default_directory": dir.path()}});
        let http = http_client();
        let mut browser = Self { http, url: format!("http://127.0.0.1:{port}/session"), _driver: driver, dir };
        let capabilities =
            json!({"alwaysMatch": {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}}});
        let session =
            eventually("the browser starts", async || browser.post("", json!({"capabilities": capabilities})).await)
                .await;
        browser.url += &format!("/{}", text(&session["sessionId"]));
        browser
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        let reply = self.http.post(format!("{}{path}", self.url)).body(body.to_string()).send().await;
        let reply = reply.map_err(|error| error.to_string())?;
        let is_success = reply.status().is_success();
        let value = serde_json::from_slice::<Value>(&reply.bytes().await.unwrap()).unwrap()["value"].take();
        if is_success { Ok(value) } else { Err(value["message"].to_string()) }
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await.unwrap()
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).await.unwrap();
    }

    pub async fn until_true(&self, expression: &str) {
        until(expression, async || self.evaluate(expression).await == true).await;
    }

    /// Presses and releases a key, on whatever has the focus.
    pub async fn press(&self, key: char) {
        let strokes = ["keyDown", "keyUp"].map(|stroke| json!({"type": stroke, "value": key}));
        self.post("/actions", json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]})).await.unwrap();
    }

    pub async fn resize(&self, width: u32, height: u32) {
        let params = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.post("/goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}))
            .await
            .unwrap();
    }

    /// Returns the text of the element with this ID, once it has `part`.
    pub async fn until_text(&self, id: &str, part: &str) -> String {
        eventually(&format!("#{id} has {part:?}"), async || {
            let found = text(&self.evaluate(&format!("document.getElementById('{id}').innerText")).await).to_owned();
            if found.contains(part) { Ok(found) } else { Err(found) }
        })
        .await
    }

    /// `action` is `click` or `value`. The page may redraw between finding the element and acting on it.
    pub async fn act(&self, xpath: &str, action: &str, input: &str) {
        eventually(&format!("{xpath} takes a {action}"), async || {
            let element = self.post("/element", json!({"using": "xpath", "value": xpath})).await?;
            let id = element.as_object().unwrap().values().next().unwrap();
            self.post(&format!("/element/{}/{action}", text(id)), json!({"text": input})).await
        })
        .await;
    }

    /// Clicks the link, button or summary that has the text `part`. WebDriver clicks a point on the screen, and a redraw
    /// may move the element away from that point first. So the click is repeated until it has hit the element.
    pub async fn click(&self, id: &str, part: &str) {
        const RECORD_NEXT_CLICK: &str = "(window.clicked = '', addEventListener('click', (event) => \
            window.clicked = event.target.closest('a, button, summary')?.textContent ?? '', {once: true}))";
        let xpath = format!("//*[@id='{id}']//*[self::a or self::button or self::summary][contains(., '{part}')]");
        until(&format!("a click hits {part:?} in #{id}"), async || {
            self.evaluate(RECORD_NEXT_CLICK).await;
            self.act(&xpath, "click", "").await;
            text(&self.evaluate("window.clicked").await).contains(part)
        })
        .await;
    }

    pub async fn prefer(&self, scheme: &str) {
        let params = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.post("/goog/cdp/execute", json!({"cmd": "Emulation.setEmulatedMedia", "params": params})).await.unwrap();
    }

    pub fn downloads(&self) -> &Path {
        self.dir.path()
    }
}
