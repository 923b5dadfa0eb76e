//! The two wire formats: OpenAI's chat completions and Anthropic's messages, each with structured output.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::policy::Api;

/// Room for a model that thinks before it answers.
const OUTPUT_TOKENS: u32 = 2048;
/// For a server that reports no usage. It errs on the side of spending the budget.
const BYTES_PER_TOKEN: usize = 3;
/// No tokenizer packs a whole prompt more tightly.
const MOST_BYTES_PER_TOKEN: u64 = 6;
/// A count below this is no context window, but a server that does not count.
const SMALLEST_WINDOW: u64 = 500;
/// A prompt that was cut to fit ends within so many tokens of the window's size.
const WINDOW_SLACK: u64 = 8;

/// OpenAI's name for the limit on an answer, and the one that it replaced. Some servers know only one of them.
pub const LIMIT_NAMES: [&str; 2] = ["max_completion_tokens", "max_tokens"];

pub struct Prompt<'a> {
    pub system: &'a str,
    pub user: &'a str,
}

pub struct Opinion {
    pub allow: bool,
    pub reason: String,
}

pub struct Completion {
    pub answer: Result<Opinion>,
    pub input_tokens: u32,
    pub output_tokens: u32,
}

/// OpenAI's base URLs end in the version and Anthropic's do not, but people write both with it.
pub fn url(api: Api, base: &str) -> String {
    let (base, query): (&str, &str) = base.split_at(base.find('?').unwrap_or(base.len()));
    let base: &str = base.trim_end_matches('/');
    match api {
        Api::Openai => format!("{}/chat/completions{query}", base.trim_end_matches("/chat/completions")),
        Api::Anthropic => format!("{}/v1/messages{query}", base.trim_end_matches("/messages").trim_end_matches("/v1")),
    }
}

pub fn headers(api: Api, key: Option<&str>) -> Vec<(&'static str, String)> {
    let mut headers: Vec<(&str, String)> = vec![("content-type", "application/json".to_owned())];
    match api {
        Api::Openai => headers.extend(key.map(|key| ("authorization", format!("Bearer {key}")))),
        Api::Anthropic => {
            headers.push(("anthropic-version", "2023-06-01".to_owned()));
            headers.extend(key.map(|key| ("x-api-key", key.to_owned())));
        }
    }
    headers
}

/// No temperature is set, since reasoning models refuse one.
pub fn request(api: Api, model: &str, limit_name: &str, Prompt { system, user }: &Prompt<'_>) -> Value {
    // The reason comes first, so that the verdict can follow from it.
    let schema: Value = json!({
        "type": "object",
        "properties": { "reason": { "type": "string" }, "verdict": { "type": "string", "enum": ["allow", "ask"] } },
        "required": ["reason", "verdict"],
        "additionalProperties": false,
    });
    match api {
        Api::Openai => json!({
            "model": model,
            limit_name: OUTPUT_TOKENS,
            "messages": [{ "role": "system", "content": system }, { "role": "user", "content": user }],
            "response_format": {
                "type": "json_schema",
                "json_schema": { "name": "judgement", "strict": true, "schema": schema },
            },
        }),
        Api::Anthropic => json!({
            "model": model,
            "max_tokens": OUTPUT_TOKENS,
            "system": system,
            "messages": [{ "role": "user", "content": user }],
            "output_config": { "format": { "type": "json_schema", "schema": schema } },
        }),
    }
}

/// Reads the body of a successful response.
pub fn reply(api: Api, prompt: &Prompt<'_>, body: &[u8]) -> Completion {
    let parsed: Result<Value> = parse(body);
    let count = |name: &str, bytes: usize| {
        let reported: Option<u64> = parsed.as_ref().ok().and_then(|body| body["usage"][name].as_u64());
        u32::try_from(reported.unwrap_or(bytes.div_ceil(BYTES_PER_TOKEN) as u64)).unwrap_or(u32::MAX)
    };
    let (input, output): (&str, &str) = match api {
        Api::Openai => ("prompt_tokens", "completion_tokens"),
        Api::Anthropic => ("input_tokens", "output_tokens"),
    };
    Completion {
        input_tokens: count(input, prompt.system.len() + prompt.user.len()),
        output_tokens: count(output, body.len().min(OUTPUT_TOKENS as usize * BYTES_PER_TOKEN)),
        answer: parsed.and_then(|body| match api {
            Api::Openai => ensure_whole(prompt, &body).and_then(|()| completion(&body)),
            Api::Anthropic => message(&body),
        }),
    }
}

/// Ollama cuts a prompt to its context window, a power of two by default. Only the count of tokens shows it.
fn ensure_whole(prompt: &Prompt<'_>, body: &Value) -> Result<()> {
    let Some(read @ SMALLEST_WINDOW..) = body["usage"]["prompt_tokens"].as_u64() else { return Ok(()) };
    let sent = (prompt.system.len() + prompt.user.len()) as u64;
    let fills_window = read.checked_next_power_of_two().is_some_and(|window| window - read < WINDOW_SLACK);
    ensure!(
        sent / MOST_BYTES_PER_TOKEN <= read && !fills_window,
        "the server seems to have cut the prompt: it read {read} tokens of {sent} bytes; give the model a larger \
         context, in Ollama with OLLAMA_CONTEXT_LENGTH"
    );
    Ok(())
}

/// What the body of an error says: its message where a provider has one, and otherwise all of it.
pub fn complaint(body: &[u8]) -> Option<String> {
    let text = parse(body).ok().and_then(|body| Some(error_message(&body)?.to_owned()));
    let text = text.unwrap_or_else(|| String::from_utf8_lossy(body).into_owned());
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn error_message(body: &Value) -> Option<&str> {
    let places = ["/error/message", "/0/error/message", "/error", "/message", "/detail"];
    places.into_iter().find_map(|place| body.pointer(place)?.as_str())
}

fn parse(body: &[u8]) -> Result<Value> {
    let body: &[u8] = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    ensure!(!body.trim_ascii().is_empty(), "the reply is empty");
    serde_json::from_slice(body).context("the reply is not JSON")
}

fn completion(body: &Value) -> Result<Opinion> {
    let choice: &Value = &body["choices"][0];
    if let Some(refusal) = choice["message"]["refusal"].as_str().filter(|refusal| !refusal.is_empty()) {
        return Ok(refused(refusal));
    }
    match choice["finish_reason"].as_str() {
        Some("stop") => answer(choice["message"]["content"].as_str().unwrap_or_default()),
        Some("content_filter") => Ok(refused("a content filter stopped it")),
        Some("length") => bail!("the answer was cut short"),
        other => Err(unfinished(other, body)),
    }
}

fn message(body: &Value) -> Result<Opinion> {
    let blocks = body["content"].as_array().into_iter().flatten().filter(|block| block["type"] == "text");
    let text: String = blocks.filter_map(|block| block["text"].as_str()).collect();
    match body["stop_reason"].as_str() {
        Some("end_turn") => answer(&text),
        Some("refusal") => Ok(refused(&text)),
        Some("max_tokens" | "model_context_window_exceeded") => bail!("the answer was cut short"),
        other => Err(unfinished(other, body)),
    }
}

fn refused(why: &str) -> Opinion {
    Opinion { allow: false, reason: format!("it refused to judge{}{why}", if why.is_empty() { "" } else { ": " }) }
}

fn unfinished(cause: Option<&str>, body: &Value) -> anyhow::Error {
    match (cause, error_message(body)) {
        (Some(cause), _) => anyhow!("the model stopped with `{cause}` and no answer"),
        (None, Some(complaint)) => anyhow!("the server says: {complaint}"),
        (None, None) => anyhow!("the reply is not in the form of this API"),
    }
}

/// The text must be the object and nothing else. Searching it for one could find a script's words, quoted.
fn answer(text: &str) -> Result<Opinion> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Written {
        reason: String,
        verdict: String,
    }
    let text: &str = text.trim();
    ensure!(!text.is_empty(), "the answer is empty");
    // A server that ignores the schema leaves the model to its habits.
    let text: &str = text.strip_prefix("```json").and_then(|rest| rest.strip_suffix("```")).map_or(text, str::trim);
    ensure!(text.starts_with('{'), "the answer is garbled: it is not a JSON object");
    let Written { reason, verdict } = serde_json::from_str(text).context("the answer is garbled")?;
    ensure!(verdict == "allow" || verdict == "ask", "the answer is garbled: its verdict is `{verdict}`");
    Ok(Opinion { allow: verdict == "allow", reason })
}
