//! The judge in a real run, and `syshold replay` on its log. The wire formats and their failures have unit tests.

mod replay;
mod run;

use serde_json::{Value, json};
use syshold_tests::{
    World,
    mocks::http::{HttpServer, Response},
};

const ALLOW: &str = r#"{ "reason": "as asked", "verdict": "allow" }"#;
const ASK: &str = r#"{ "reason": "unsure", "verdict": "ask" }"#;

/// Speaks both APIs. `answer` gets all the text of a request.
struct Model(HttpServer);

impl Model {
    fn start(world: &World, answer: impl Fn(&str) -> &'static str + Send + Sync + 'static) -> Self {
        Self(HttpServer::start(world, move |request| {
            let text = answer(&request.body.to_string());
            Response::json(&if request.head.starts_with("POST /v1/messages ") {
                let usage = json!({ "input_tokens": 90, "output_tokens": 10 });
                json!({ "stop_reason": "end_turn", "content": [{ "type": "text", "text": text }], "usage": usage })
            } else {
                let usage = json!({ "prompt_tokens": 90, "completion_tokens": 10 });
                json!({ "choices": [{ "finish_reason": "stop", "message": { "content": text } }], "usage": usage })
            })
        }))
    }

    /// The table that names it in a policy.
    fn table(&self, api: &str) -> String {
        format!("[judge]\napi = '{api}'\nurl = '{}/v1'\nmodel = 'mock'\ntimeout = '3m'\n", self.0.url())
    }

    fn prompts(&self) -> Vec<String> {
        self.0.requests().iter().map(|request| request.body.to_string()).collect()
    }
}

#[track_caller]
fn only_question(world: &World) -> Value {
    let [question] = world.questions().try_into().unwrap();
    question
}
