//! A model that makes a fixed list of tool calls, one a turn, and then says that it is done.

use serde::Deserialize;
use serde_json::{Value, json};
use syshold_tests::mocks::http::{Request, Response};

pub const DONE: &str = "The script is over.";

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// Anthropic's.
    Messages,
    /// OpenAI's newer one.
    Responses,
    /// OpenAI's chat completions.
    Chat,
    Gemini,
    /// Chat completions with no tools. The first answer has all the commands in a block.
    Prose,
}

#[derive(Clone, Deserialize)]
pub struct ToolCall {
    pub name: String,
    pub input: Value,
}

/// The next call is the first whose id the conversation lacks. A request with no tools is an aside, such as for a title.
pub fn respond(api: Api, calls: &[ToolCall], request: &Request) -> Response {
    if !request.head.starts_with("POST") {
        return Response::status(404);
    }
    let has_tools = request.body["tools"].as_array().is_some_and(|tools| !tools.is_empty());
    let conversation = request.body.to_string();
    let mut numbered = calls.iter().enumerate().map(|(number, call)| (format!("call_{number:03}"), call));
    let next = numbered.find(|(id, _)| has_tools && !conversation.contains(id));
    match api {
        Api::Messages => stream(&message(next)),
        Api::Responses => stream(&response(next)),
        Api::Chat if request.body["stream"] == true => stream(&[completion("delta", next)]),
        Api::Chat => Response::json(&completion("message", next)),
        Api::Prose => stream(&[prose(calls, &conversation)]),
        Api::Gemini => stream(&[candidate(next)]),
    }
}

/// A call and its id, or none for the closing words.
type Turn<'a> = Option<(String, &'a ToolCall)>;

fn message(turn: Turn) -> Vec<Value> {
    let (block, delta, stop_reason) = match turn {
        Some((id, call)) => (
            json!({ "type": "tool_use", "id": id, "name": call.name, "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": call.input.to_string() }),
            "tool_use",
        ),
        None => (json!({ "type": "text", "text": "" }), json!({ "type": "text_delta", "text": DONE }), "end_turn"),
    };
    let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
    let id = format!("msg_{}", fastrand::u64(..));
    let empty =
        json!({ "id": id, "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage });
    vec![
        json!({ "type": "message_start", "message": empty }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ]
}

fn response(turn: Turn) -> Vec<Value> {
    let item = match turn {
        Some((id, call)) => {
            json!({ "type": "function_call", "call_id": id, "name": call.name, "arguments": call.input.to_string() })
        }
        None => json!({ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": DONE }] }),
    };
    let usage = json!({ "input_tokens": 1, "output_tokens": 1, "total_tokens": 2 });
    vec![
        json!({ "type": "response.output_item.done", "item": item }),
        json!({ "type": "response.completed", "response": { "id": "response", "usage": usage } }),
    ]
}

fn completion(key: &str, turn: Turn) -> Value {
    let (message, finish_reason) = match turn {
        Some((id, call)) => {
            let function = json!({ "name": call.name, "arguments": call.input.to_string() });
            let call = json!({ "index": 0, "id": id, "type": "function", "function": function });
            (json!({ "role": "assistant", "tool_calls": [call] }), "tool_calls")
        }
        None => (json!({ "role": "assistant", "content": DONE }), "stop"),
    };
    json!({ "id": "completion", "model": "scripted", "choices": [{ "index": 0, key: message, "finish_reason": finish_reason }] })
}

fn prose(calls: &[ToolCall], conversation: &str) -> Value {
    let commands = calls.iter().map(|call| call.input.as_str().unwrap()).collect::<Vec<_>>();
    let block = format!("These are the steps.\n\n```bash\n{}\n```\n", commands.join("\n"));
    let mut chunk = completion("delta", None);
    if !conversation.contains("These are the steps.") {
        chunk["choices"][0]["delta"]["content"] = block.into();
    }
    chunk
}

fn candidate(turn: Turn) -> Value {
    let part = match turn {
        Some((id, call)) => json!({ "functionCall": { "id": id, "name": call.name, "args": call.input } }),
        None => json!({ "text": DONE }),
    };
    json!({ "candidates": [{ "content": { "role": "model", "parts": [part] }, "finishReason": "STOP" }] })
}

/// Server-sent events, all at once.
fn stream(events: &[Value]) -> Response {
    let frame = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    Response { status: 200, content_type: "text/event-stream", body: events.iter().map(frame).collect() }
}
