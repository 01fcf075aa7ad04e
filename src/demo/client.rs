//! The demo's OpenAI client.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use otela_common::Accounts;
use otela_controlplane::fetch;
use serde_json::Value;

use crate::http::{MAX_REPLY_BYTES, success};

/// A real engine may load its model on the first request.
const TOKEN_PATIENCE: Duration = Duration::from_secs(300);

/// Prints the answer as it arrives, and returns the peer ID of the worker that gave it.
pub(super) async fn stream_chat(url: &str, body: &Value) -> Result<String> {
    let client = fetch::plain(Accounts::Own).read_timeout(TOKEN_PATIENCE);
    let mut reply = success(fetch::send(client, None, |it| it.post(url).json(body)).await?).await?;
    let worker = reply.headers().get("x-computing-node");
    let worker = worker
        .context("the reply names no worker")?
        .to_str()?
        .to_owned();

    let (mut pending, mut length, mut finished) = (Vec::new(), 0, false);
    while let Some(piece) = reply.chunk().await? {
        length += piece.len();
        ensure!(length <= MAX_REPLY_BYTES, "the answer does not end");
        pending.extend(piece);
        while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
            let line: Vec<u8> = pending.drain(..=end).collect();
            if let Some(data) = line.strip_prefix(b"data:") {
                finished |= print_event(data.trim_ascii())?;
            }
        }
    }
    ensure!(finished, "the stream ended before the answer did");
    Ok(worker)
}

/// `true` if the event ends the answer.
fn print_event(data: &[u8]) -> Result<bool> {
    if data == b"[DONE]" {
        return Ok(true);
    }
    let event: Value = serde_json::from_slice(data).context("an event is not JSON")?;
    ensure!(event["error"].is_null(), "it sent {}", event["error"]);
    let choice = &event["choices"][0];
    for field in ["reasoning_content", "reasoning", "content"] {
        if let Some(text) = choice["delta"][field].as_str().filter(|t| !t.is_empty()) {
            write!(io::stdout(), "{text}")?;
            io::stdout().flush()?;
            break;
        }
    }
    Ok(choice["finish_reason"].is_string())
}
