//! The JSON that an agent gives its hook, and the JSON that it expects back. The three agents agree on its shape.

use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Agent, Claim, Moment};

const SIZE_LIMIT: u64 = 16 * 1024 * 1024;

/// The fields that we use. A newer agent may send any others.
#[derive(Deserialize)]
struct Fields {
    hook_event_name: String,
    prompt: Option<String>,
    tool_name: Option<String>,
    #[serde(default)]
    tool_input: Value,
}

pub struct Payload {
    /// The agent's name for the event, if it is one that we know.
    event: Option<&'static str>,
    pub claim: Claim,
}

impl Payload {
    /// Reads to the end, so that the agent never finds the pipe closed. What makes no sense becomes a claim that says so.
    pub fn read(agent: Agent, mut input: impl Read) -> Self {
        let parsed: Result<Self> = Self::parse(agent, &mut input);
        let _ = io::copy(&mut input, &mut io::sink());
        parsed.unwrap_or_else(|error| Self { event: None, claim: Claim::new(Moment::Unreadable, format!("{error:#}")) })
    }

    fn parse(agent: Agent, input: impl Read) -> Result<Self> {
        let mut bytes: Vec<u8> = Vec::new();
        input.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= SIZE_LIMIT, "the payload is larger than 16 MiB");
        let json: &[u8] = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let Fields { hook_event_name, prompt, tool_name, tool_input } =
            serde_json::from_slice(json).context("the payload is malformed")?;
        let &(event, moment) = (agent.events().iter().find(|(known, _)| *known == hook_event_name))
            .with_context(|| format!("the event `{hook_event_name}` is unknown"))?;
        let text: String = match moment {
            Moment::Request => prompt.context("the payload has no `prompt`")?,
            Moment::BeforeTool => label(&tool_name.context("the payload has no `tool_name`")?, &tool_input),
            Moment::AfterTool | Moment::Unreadable => String::new(),
        };
        Ok(Self { event: Some(event), claim: Claim::new(moment, text) })
    }

    /// What to print so that the model reads these lines. It never allows or blocks anything.
    pub fn reply(&self, lines: &[String]) -> Option<Value> {
        let event: &str = self.event.filter(|_| !lines.is_empty())?;
        Some(json!({ "hookSpecificOutput": { "hookEventName": event, "additionalContext": lines.join("\n") } }))
    }
}

/// The tool, and what it is used on. The rest of its input may be a whole file, which has no place in a log.
fn label(tool: &str, input: &Value) -> String {
    let subject: Option<&str> = ["command", "file_path", "path", "url"].iter().find_map(|key| input[key].as_str());
    subject.map_or_else(|| tool.to_owned(), |subject| format!("{tool}: {subject}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(agent: Agent, payload: &str) -> (Moment, String) {
        let Claim { moment, text } = Payload::read(agent, payload.as_bytes()).claim;
        (moment, text)
    }

    #[test]
    fn a_request_and_a_tool_call_become_claims_whatever_else_the_payload_has() {
        let request = "\u{feff}{\"hook_event_name\": \"BeforeAgent\", \"prompt\": \"tidy up\", \"new\": [1]}\r\n";
        assert_eq!(claim(Agent::Gemini, request), (Moment::Request, "tidy up".into()));
        let write = r#"{"hook_event_name": "PreToolUse", "tool_name": "Write", "tool_input": {"file_path": "a", "content": "b"}}"#;
        assert_eq!(claim(Agent::Claude, write), (Moment::BeforeTool, "Write: a".into()));
    }

    #[test]
    fn nonsense_is_a_claim_that_names_the_cause_and_gets_no_reply() {
        let huge = " ".repeat(SIZE_LIMIT as usize + 1);
        for (payload, cause) in [
            ("", "malformed"),
            (&"[".repeat(10_000), "malformed"),
            (r#"{"hook_event_name": "Tomorrow"}"#, "`Tomorrow` is unknown"),
            (r#"{"hook_event_name": "UserPromptSubmit", "prompt": 1}"#, "malformed"),
            (r#"{"hook_event_name": "PreToolUse"}"#, "no `tool_name`"),
            (&huge, "16 MiB"),
        ] {
            let read = Payload::read(Agent::Codex, payload.as_bytes());
            assert!(read.claim.moment == Moment::Unreadable && read.claim.text.contains(cause), "{:?}", read.claim);
            assert_eq!(read.reply(&["a line".into()]), None);
        }
    }

    #[test]
    fn a_long_request_is_cut_between_characters() {
        let payload = json!({ "hook_event_name": "UserPromptSubmit", "prompt": "€".repeat(9000) });
        let (_, text) = claim(Agent::Claude, &payload.to_string());
        assert!(text.len() <= Claim::LIMIT && text.ends_with("€ [cut]"));
    }
}
