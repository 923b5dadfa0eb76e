//! One model at one URL: its key, its deadline, and the rest that it is given after it fails.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, anyhow, bail};
use ureq::{
    Agent, Body,
    http::{Response, StatusCode},
};

use super::{
    api::{self, Completion, Prompt},
    lock,
};
use crate::{action::Ruling, policy::Judge, web};

const REPLY_LIMIT: u64 = 256 * 1024;
/// A busy server gets one more try, after the pause that it asks for if that is no longer than this.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const USUAL_PAUSE: Duration = Duration::from_millis(250);
/// A server that has failed is left alone for this long, and for twice as long each time that it fails again.
const FIRST_REST: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_secs(10 * 60);

pub struct Endpoint {
    judge: Judge,
    /// An error says why the key that it needs cannot be had.
    key: Result<Option<String>, String>,
    agent: Agent,
    /// The server has refused the first of [`api::LIMIT_NAMES`].
    wants_older_name: AtomicBool,
    pub(super) rest: Mutex<Option<Rest>>,
}

pub(super) struct Rest {
    pub(super) since: Instant,
    pub(super) length: Duration,
    cause: String,
}

/// A request that got no reply from the model.
struct Failure {
    cause: String,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    /// It may pass in a moment, perhaps a stated one.
    Busy(Option<Duration>),
    Dead,
    /// The fault is this request's, and the next may do better.
    Rejected,
}

impl Endpoint {
    pub fn new(judge: &Judge, variables: &HashMap<OsString, OsString>) -> Self {
        let read = |name: &String| match variables.get(OsStr::new(name)).map(|key| key.to_string_lossy()) {
            Some(key) if key.trim().bytes().any(|byte| !byte.is_ascii_graphic()) => {
                Err(format!("the key in {name} has characters that no key has"))
            }
            Some(key) if !key.trim().is_empty() => Ok(key.trim().to_owned()),
            _ => Err(format!("its key is missing: {name} is not set")),
        };
        let agent: Agent = web::client(&judge.url).http_status_as_error(false).build().into();
        let (key, (wants_older_name, rest)) = (judge.key_env.as_ref().map(read).transpose(), Default::default());
        Self { judge: judge.clone(), key, agent, wants_older_name, rest }
    }

    pub fn model(&self) -> &str {
        &self.judge.model
    }

    pub fn key(&self) -> Option<&str> {
        self.key.as_ref().ok()?.as_deref()
    }

    pub fn warning(&self) -> Option<String> {
        let Judge { model, url, .. } = &self.judge;
        match &self.key {
            Err(why) => Some(format!("the judge `{model}` will not be asked, since {why}")),
            Ok(_) if url.starts_with("http:") && !web::is_local(url) => Some(format!(
                "the judge `{model}` is reached without TLS: the network can read its key and answer for it"
            )),
            Ok(_) => None,
        }
    }

    pub fn may_judge(&self, ruling: &Ruling) -> bool {
        self.judge.rules.is_empty() || self.judge.rules.contains(&ruling.rule)
    }

    /// In US dollars.
    pub fn price(&self, input_tokens: u32, output_tokens: u32) -> f64 {
        let cost = |tokens: u32, price: Option<f64>| f64::from(tokens) * price.unwrap_or_default() / 1e6;
        cost(input_tokens, self.judge.input_price) + cost(output_tokens, self.judge.output_price)
    }

    /// Returns within the model's timeout, a second try included.
    pub fn ask(&self, prompt: &Prompt<'_>) -> Result<Completion> {
        self.key.as_ref().map_err(|why| anyhow!("{why}"))?;
        if let Some(rest) = lock(&self.rest).as_ref().filter(|rest| rest.since.elapsed() < rest.length) {
            bail!("not tried again yet, after: {}", rest.cause);
        }
        let deadline: Instant = Instant::now() + self.judge.timeout;
        let post = || {
            let limit_name = api::LIMIT_NAMES[usize::from(self.wants_older_name.load(Relaxed))];
            self.post(&api::request(self.judge.api, self.model(), limit_name, prompt).to_string(), deadline)
        };
        let mut outcome: Result<Vec<u8>, Failure> = post();
        if matches!(&outcome, Err(Failure { kind: Kind::Rejected, cause }) if cause.contains(api::LIMIT_NAMES[0]))
            && !self.wants_older_name.swap(true, Relaxed)
        {
            outcome = post();
        }
        if let Err(Failure { kind: Kind::Busy(wanted), .. }) = outcome {
            let pause: Duration = wanted.unwrap_or(USUAL_PAUSE);
            if pause <= LONGEST_PAUSE && Instant::now() + pause < deadline {
                thread::sleep(pause);
                outcome = post();
            }
        }
        self.note(outcome.as_ref().err());
        outcome.map(|body| api::reply(self.judge.api, prompt, &body)).map_err(|failure| anyhow!(failure.cause))
    }

    fn note(&self, failure: Option<&Failure>) {
        let mut rest = lock(&self.rest);
        let next: Duration = rest.as_ref().map_or(FIRST_REST, |rest| (rest.length * 2).max(FIRST_REST));
        *rest = failure.and_then(|Failure { cause, kind }| {
            let length: Duration = match kind {
                Kind::Busy(Some(wanted)) => *wanted,
                Kind::Busy(None) | Kind::Dead => next,
                Kind::Rejected => return None,
            };
            Some(Rest { since: Instant::now(), length: length.min(LONGEST_REST), cause: cause.clone() })
        });
    }

    fn post(&self, body: &str, deadline: Instant) -> Result<Vec<u8>, Failure> {
        let mut request = self.agent.post(api::url(self.judge.api, &self.judge.url));
        for (name, value) in api::headers(self.judge.api, self.key()) {
            request = request.header(name, value);
        }
        let time_left: Duration = deadline.saturating_duration_since(Instant::now());
        let mut response: Response<Body> =
            request.config().timeout_global(Some(time_left)).build().send(body).map_err(|error| self.broken(error))?;
        let body: Result<Vec<u8>, ureq::Error> = response.body_mut().with_config().limit(REPLY_LIMIT).read_to_vec();
        let status: StatusCode = response.status();
        let kind: Kind = match status.as_u16() {
            200..=299 => return body.map_err(|error| self.broken(error)),
            408 | 409 | 429 | 500.. => {
                Kind::Busy(response.headers().get("retry-after").and_then(|value| retry_after(value.to_str().ok()?)))
            }
            400 | 413 | 422 => Kind::Rejected,
            _ => Kind::Dead,
        };
        let complaint: Option<String> = body.ok().and_then(|body| api::complaint(&body));
        let complaint: String = complaint.map(|complaint| format!(": {complaint}")).unwrap_or_default();
        Err(Failure { cause: format!("HTTP {}{complaint}", status.as_u16()), kind })
    }

    fn broken(&self, error: ureq::Error) -> Failure {
        let cause: String = match error {
            ureq::Error::Timeout(_) => format!("no reply within {}", humantime::format_duration(self.judge.timeout)),
            ureq::Error::BodyExceedsLimit(_) => format!("the reply is larger than {} KiB", REPLY_LIMIT / 1024),
            error => format!("the connection failed: {error}"),
        };
        Failure { cause, kind: Kind::Dead }
    }
}

/// Seconds, or a date such as `Sun, 06 Nov 1994 08:49:37 GMT`.
pub(super) fn retry_after(value: &str) -> Option<Duration> {
    const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
    match value.split_whitespace().collect::<Vec<&str>>()[..] {
        [seconds] => Duration::try_from_secs_f64(seconds.parse().ok()?).ok(),
        [_, day, month, year, time, "GMT"] => {
            let month: usize = MONTHS.iter().position(|name| *name == month)? + 1;
            let then: SystemTime = humantime::parse_rfc3339(&format!("{year}-{month:02}-{day}T{time}Z")).ok()?;
            Some(then.duration_since(SystemTime::now()).unwrap_or_default())
        }
        _ => None,
    }
}
