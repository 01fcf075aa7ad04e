//! Drives Chromium through its DevTools pipe: JSON messages, each ended by a zero byte.
//!
//! With `OTELA_TEST_SCREENSHOTS=DIR`, [`Browser::screenshot`] saves pictures there.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{PATIENCE, wait_for, wait_until};

const FLAGS: [&str; 12] = [
    "--headless",
    "--hide-scrollbars",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--ignore-certificate-errors",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP elsewhere.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.*",
];

pub(crate) struct Browser {
    child: Child,
    pipe: BufReader<UnixStream>,
    last_id: u64,
    session: Option<String>,
    /// The node's address, up to `ui/`.
    base: String,
    requests: Vec<String>,
    faults: Vec<String>,
    home: TempDir,
}

impl Browser {
    /// Opens `<base>ui`, without its last slash, as people type it. The only name that resolves is
    /// `elsewhere.test`, which is loopback too.
    pub(crate) fn open(base: &str) -> Self {
        let found = Command::new("chromium").arg("--version").output();
        assert!(
            found.is_ok(),
            "chromium is missing: run .ci/install/dashboard"
        );
        let (home, (ours, theirs)) = (TempDir::new().unwrap(), UnixStream::pair().unwrap());
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        let child = Command::new("sh")
            .args([
                "-c",
                r#"exec chromium "$@" 3<&0 4<&0 </dev/null >"$HOME/log" 2>&1"#,
                "sh",
            ])
            .args(FLAGS)
            .args(
                rustix::process::geteuid()
                    .is_root()
                    .then_some("--no-sandbox"),
            )
            .arg(format!("--user-data-dir={}", home.path().display()))
            .env("HOME", home.path())
            .env("TMPDIR", home.path())
            .stdin(OwnedFd::from(theirs))
            .process_group(0)
            .spawn()
            .unwrap();
        let mut browser = Self {
            child,
            pipe: BufReader::new(ours),
            last_id: 0,
            session: None,
            base: base.to_owned(),
            requests: Vec::new(),
            faults: Vec::new(),
            home,
        };
        let folder = json!({"behavior": "allow", "downloadPath": browser.home.path()});
        browser.call("Browser.setDownloadBehavior", folder);
        browser.attach_to_new_tab();
        for domain in ["Network", "Runtime", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.resize(1360, 900);
        browser.call("Page.navigate", json!({"url": format!("{base}ui")}));
        browser.wait_for("#console h1", |text| !text.is_empty());
        browser
    }

    fn attach_to_new_tab(&mut self) {
        self.session = None;
        let tab = self.call("Target.createTarget", json!({"url": "about:blank"}));
        let wish = json!({"targetId": tab["targetId"], "flatten": true});
        let attached = self.call("Target.attachToTarget", wish);
        self.session = attached["sessionId"].as_str().map(str::to_owned);
        // A tab that is not in front would count as hidden.
        self.call(
            "Emulation.setFocusEmulationEnabled",
            json!({"enabled": true}),
        );
    }

    /// Runs a script on another page of the same browser, and comes back to the console.
    #[track_caller]
    pub(crate) fn evaluate_at(&mut self, url: &str, script: &str) -> Value {
        let console = self.session.clone();
        self.attach_to_new_tab();
        self.call("Page.navigate", json!({"url": url}));
        let state = "[location.href, document.readyState]";
        wait_until(url, || self.evaluate(state) == json!([url, "complete"]));
        let outcome = self.evaluate(script);
        self.session = console;
        self.call("Page.bringToFront", json!({}));
        outcome
    }

    /// Loads the page anew, which forgets who was signed in.
    pub(crate) fn reload(&mut self) {
        self.evaluate("window.isOld = true; location.reload()");
        wait_until("it has loaded", || self.evaluate("!window.isOld") == true);
        self.wait_for("h1", |text| !text.is_empty());
    }

    fn try_call(&mut self, method: &str, params: Value) -> Result<Value, Value> {
        self.last_id += 1;
        let mut call = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            call["sessionId"] = json!(session);
        }
        let call = format!("{call}\0");
        self.pipe.get_mut().write_all(call.as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.pipe
                .read_until(0, &mut bytes)
                .expect("Chromium answers");
            assert_eq!(bytes.pop(), Some(0), "Chromium ended");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == self.last_id {
                return match message["error"].take() {
                    Value::Null => Ok(message["result"].take()),
                    error => Err(error),
                };
            }
            let event = &message["params"];
            match message["method"].as_str().unwrap_or_default() {
                "Network.requestWillBeSent" => {
                    let url = event["request"]["url"].as_str().unwrap();
                    self.requests.push(url.to_owned());
                }
                "Runtime.exceptionThrown" => self.faults.push(event.to_string()),
                "Log.entryAdded" if event["entry"]["source"] == "security" => {
                    self.faults.push(event.to_string());
                }
                _ => {}
            }
        }
    }

    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.try_call(method, params).unwrap()
    }

    /// Null if it throws, or the page is still loading.
    pub(crate) fn evaluate(&mut self, script: &str) -> Value {
        let params = json!({"expression": script, "returnByValue": true, "awaitPromise": true, "userGesture": true});
        let outcome = self.try_call("Runtime.evaluate", params);
        outcome.unwrap_or_default()["result"]["value"].take()
    }

    /// The visible text of each match.
    pub(crate) fn texts(&mut self, selector: &str) -> Vec<String> {
        let script = format!(
            "[...document.querySelectorAll({})].filter((it) => it.checkVisibility())
                .map((it) => it.innerText ?? it.textContent)",
            json!(selector)
        );
        serde_json::from_value(self.evaluate(&script)).unwrap_or_default()
    }

    /// Waits until the visible text of all matches, joined by line breaks, passes the test.
    #[track_caller]
    pub(crate) fn wait_for(&mut self, selector: &str, test: impl Fn(&str) -> bool) -> String {
        let give_up = Instant::now() + PATIENCE;
        loop {
            let text = self.texts(selector).join("\n");
            if test(&text) {
                return text;
            }
            assert!(Instant::now() < give_up, "{selector} still shows {text:?}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    pub(crate) fn wait_for_text(&mut self, selector: &str, wanted: &str) -> String {
        self.wait_for(selector, |text| text.contains(wanted))
    }

    /// Waits for a visible match that passes the script's test of `it`, and gives it the focus. So the keyboard
    /// must be able to reach it, and nothing behind a dialog counts.
    #[track_caller]
    fn focus(&mut self, selector: &str, test: &str) {
        let script = format!(
            "[...document.querySelectorAll({})].some((it) => it.checkVisibility() && it.tabIndex >= 0
                && it.ariaDisabled != 'true' && ({test}) && (it.focus(), document.activeElement == it))",
            json!(selector)
        );
        let what = format!("{selector} with {test} takes the focus");
        wait_until(&what, || self.evaluate(&script) == true);
    }

    /// Presses the button or follows the link that a screen reader would call so, with the keyboard.
    #[track_caller]
    pub(crate) fn activate(&mut self, name: &str) {
        let test = format!(
            "[it.ariaLabel ?? it.textContent, it.ariaLabel ?? it.firstChild?.textContent].includes({})",
            json!(name)
        );
        self.focus("button, a", &test);
        self.press("Enter");
    }

    /// Follows the menu to the view with this title.
    #[track_caller]
    pub(crate) fn visit(&mut self, title: &str) {
        if self.texts("nav > [aria-expanded=false]") == ["Menu"] {
            self.activate("Menu");
        }
        self.activate(title);
        self.wait_for("h1", |shown| shown == title);
    }

    /// Types into the field with this name, in place of what it holds.
    #[track_caller]
    pub(crate) fn fill(&mut self, name: &str, text: &str) {
        self.focus(&format!("[name={}]", json!(name)), "true");
        self.type_text(text);
    }

    #[track_caller]
    pub(crate) fn choose(&mut self, name: &str, value: &str) {
        let has_it = format!("[...it.options].some((it) => it.value == {})", json!(value));
        self.focus(&format!("select[name={}]", json!(name)), &has_it);
        self.evaluate(&format!(
            "document.activeElement.value = {};
            document.activeElement.dispatchEvent(new Event('change'))",
            json!(value)
        ));
    }

    /// Types into the view's search.
    #[track_caller]
    pub(crate) fn search(&mut self, text: &str) {
        self.focus("[type=search]", "true");
        self.type_text(text);
    }

    /// Sends the dialog with this button, and waits until it has done its work and closed.
    #[track_caller]
    pub(crate) fn confirm(&mut self, name: &str) {
        self.activate(name);
        self.wait_for("dialog", str::is_empty);
    }

    #[track_caller]
    pub(crate) fn sign_in(&mut self, secret: &str) {
        if self.texts("#sign-in").is_empty() {
            self.activate("Sign in");
        }
        self.fill("secret", secret);
        self.press("Enter");
        self.wait_for_text(".bar", "Sign out");
    }

    /// Replaces what the focused field holds.
    pub(crate) fn type_text(&mut self, text: &str) {
        self.evaluate("document.activeElement.select()");
        self.call("Input.insertText", json!({"text": text}));
    }

    /// `Enter`, `Escape`, `Tab`, `ArrowLeft`, or one letter.
    pub(crate) fn press(&mut self, key: &str) {
        let (text, code) = match key {
            "Enter" => ("\r", 13),
            "Escape" => ("", 27),
            "Tab" => ("", 9),
            "ArrowLeft" => ("", 37),
            letter => (letter, 0),
        };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    /// Waits for the file that the page has saved under this name.
    pub(crate) fn downloaded(&self, name: &str) -> String {
        let read = || std::fs::read_to_string(self.home.path().join(name)).ok();
        wait_for(name, || read().filter(|text| !text.is_empty()))
    }

    pub(crate) fn resize(&mut self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    pub(crate) fn screenshot(&mut self, name: &str) {
        let Some(folder) = std::env::var_os("OTELA_TEST_SCREENSHOTS").map(PathBuf::from) else {
            return;
        };
        self.evaluate("scrollTo(0, 0)");
        let picture = self.call(
            "Page.captureScreenshot",
            json!({"captureBeyondViewport": true}),
        );
        let png = data_encoding::BASE64.decode(picture["data"].as_str().unwrap().as_bytes());
        std::fs::write(folder.join(format!("{name}.png")), png.unwrap()).unwrap();
    }

    /// Checks that no script failed, nothing broke the page's policy, and only the node was called.
    #[track_caller]
    pub(crate) fn finish(mut self) {
        self.evaluate("0");
        assert_eq!(self.faults, [""; 0]);
        assert!(self.requests.contains(&format!("{}v1/overview", self.base)));
        assert_eq!(
            self.requests.iter().find(|it| it.contains("sk-otela-")),
            None
        );
        let is_own = |url: &&String| url.trim_start_matches("blob:").starts_with(&self.base);
        assert_eq!(self.requests.iter().find(|it| !is_own(it)), None);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = std::fs::read_to_string(self.home.path().join("log")).unwrap_or_default();
            eprintln!("--- chromium ---\n{log:.2000}\n{:#?}", self.faults);
        }
    }
}
