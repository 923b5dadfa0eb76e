//! Reads what a model's reply has cost, in the forms of Anthropic, OpenAI and Gemini, streamed or not.

use serde::Deserialize;
use syshold_core::call::Usage;

/// Of one event, or of a reply that is not streamed.
const TEXT_LIMIT: usize = 32 << 20;
/// What a reply with no usage is charged by. Real text has about four.
const BYTES_FOR_A_TOKEN: u64 = 3;
/// How the last segments of the paths end that make a model work.
const ENDINGS: [&str; 7] =
    ["messages", "completions", "responses", "compact", "embeddings", "generatecontent", "predict"];

pub fn is_billed(last_segment: &[u8]) -> bool {
    ENDINGS.iter().any(|ending| last_segment.ends_with(ending.as_bytes()))
}

#[derive(Default, Deserialize)]
struct Document {
    #[serde(alias = "modelVersion")]
    model: Option<String>,
    #[serde(alias = "usageMetadata")]
    usage: Option<Counts>,
    #[serde(alias = "message")]
    response: Option<Box<Document>>,
    #[serde(rename = "type")]
    kind: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    #[serde(alias = "prompt_tokens", alias = "promptTokenCount")]
    input_tokens: Option<u64>,
    #[serde(alias = "completion_tokens", alias = "candidatesTokenCount")]
    output_tokens: Option<u64>,
    /// Anthropic counts these two beside the input.
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    /// The others count theirs within it.
    #[serde(alias = "prompt_tokens_details")]
    input_tokens_details: Option<Details>,
    #[serde(rename = "cachedContentTokenCount")]
    cached_content: Option<u64>,
    #[serde(rename = "thoughtsTokenCount")]
    thoughts: Option<u64>,
}

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<u64>,
}

/// Reports each rise of the counts before the client sees it, so that its next request finds the budget up to date.
pub struct Meter {
    report: Box<dyn Fn(Usage) + Send + Sync>,
    is_stream: bool,
    text: Vec<u8>,
    counted: Usage,
    /// The counts include the output. A client may leave before they do.
    is_final: bool,
    /// Of the request and the reply.
    bytes: u64,
}

impl Meter {
    pub fn new(report: Box<dyn Fn(Usage) + Send + Sync>, is_stream: bool, request_size: u64) -> Self {
        Self { report, is_stream, text: Vec::new(), counted: Usage::default(), is_final: false, bytes: request_size }
    }

    pub fn read(&mut self, part: &[u8]) {
        self.bytes += part.len() as u64;
        for piece in part.split_inclusive(|byte| *byte == b'\n') {
            self.text.extend(piece.iter().take(TEXT_LIMIT.saturating_sub(self.text.len())));
            if self.is_stream && piece.ends_with(b"\n") {
                self.take_text();
            }
        }
    }

    pub fn finish(&mut self) {
        self.take_text();
        if !std::mem::replace(&mut self.is_final, true) {
            let guess = (self.bytes / BYTES_FOR_A_TOKEN).saturating_sub(self.counted.total()).max(1);
            (self.report)(Usage {
                model: self.counted.model.clone(),
                output: guess,
                is_guess: true,
                ..Usage::default()
            });
        }
    }

    fn take_text(&mut self) {
        let text = std::mem::take(&mut self.text);
        let json = text.strip_prefix(b"data:").unwrap_or(&text);
        let one = || serde_json::from_slice(json).map(|document| vec![document]);
        one()
            .or_else(|_| serde_json::from_slice::<Vec<Document>>(json))
            .into_iter()
            .flatten()
            .for_each(|it| self.count(it));
    }

    fn count(&mut self, mut document: Document) {
        let is_start = document.kind.as_deref() == Some("message_start");
        let Document { model, usage, .. } = document.response.take().map_or(document, |inner| *inner);
        self.counted.model = model.unwrap_or(self.counted.model.clone());
        let Some(counts) = usage.filter(|it| it.input_tokens.or(it.output_tokens).is_some()) else { return };
        let within = counts.input_tokens_details.and_then(|it| it.cached_tokens).or(counts.cached_content).unwrap_or(0);
        let now = [
            counts.input_tokens.unwrap_or(0).saturating_sub(within),
            counts.cache_read_input_tokens.unwrap_or(within),
            counts.cache_creation_input_tokens.unwrap_or(0),
            counts.output_tokens.unwrap_or(0).saturating_add(counts.thoughts.unwrap_or(0)),
        ];
        // Each count is the whole so far.
        let mut rise = Usage { model: self.counted.model.clone(), ..Usage::default() };
        for ((counted, rise), now) in self.counted.counts_mut().into_iter().zip(rise.counts_mut()).zip(now) {
            *rise = now.saturating_sub(*counted);
            *counted += *rise;
        }
        self.is_final = !is_start;
        (self.report)(rise);
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.finish();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// Input, cache reads, cache writes and output, and whether any was guessed.
    fn counted(is_stream: bool, reply: &str) -> ([u64; 4], bool) {
        let (sender, rises) = mpsc::channel();
        let mut meter = Meter::new(Box::new(move |usage| sender.send(usage).unwrap()), is_stream, 300);
        reply.as_bytes().chunks(7).for_each(|part| meter.read(part));
        drop(meter);
        rises.iter().fold(([0; 4], false), |(sums, is_guess), rise: Usage| {
            (std::array::from_fn(|at| sums[at] + rise.counts()[at]), is_guess || rise.is_guess)
        })
    }

    const START: &str = "event: message_start\r\ndata: {\"type\": \"message_start\", \"message\": {\"usage\": \
        {\"input_tokens\": 5, \"cache_read_input_tokens\": 20, \"cache_creation_input_tokens\": 3, \"output_tokens\": 1}}}\r\n\r\n";

    #[test]
    fn each_api_is_counted_with_its_cached_tokens() {
        let gemini = r#"{"usageMetadata": {"promptTokenCount": 25, "cachedContentTokenCount": 20, "candidatesTokenCount": N, "thoughtsTokenCount": 2}}"#;
        let anthropic =
            format!("{START}data: {{\"type\": \"message_delta\", \"usage\": {{\"output_tokens\": 9}}}}\n\n");
        assert_eq!(counted(true, &anthropic), ([5, 20, 3, 9], false));
        for (is_stream, reply) in [
            (
                false,
                "{\"usage\": {\"prompt_tokens\": 25,\n\"completion_tokens\": 9, \"prompt_tokens_details\": {\"cached_tokens\": 20}}}",
            ),
            (
                true,
                r#"data: {"usage": null}
data: {"response": {"usage": {"input_tokens": 25, "output_tokens": 9, "input_tokens_details": {"cached_tokens": 20}}}}
data: [DONE]"#,
            ),
            (true, &format!("data: {}\n\ndata: {}\n\n", gemini.replace('N', "1"), gemini.replace('N', "7"))),
            (false, &format!("[{},\n{}]", gemini.replace('N', "1"), gemini.replace('N', "7"))),
        ] {
            assert_eq!(counted(is_stream, reply), ([5, 20, 0, 9], false), "{reply}");
        }
    }

    #[test]
    fn a_reply_with_no_usage_or_that_is_left_early_is_not_free() {
        assert_eq!(counted(false, "{ }"), ([0, 0, 0, 101], true));
        assert!(matches!(counted(true, START), ([5, 20, 3, output], true) if output > 1));
    }
}
