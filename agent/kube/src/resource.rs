//! The `Hold` custom resource. Its schema is in the Helm chart.

use kube::{
    Api, Client,
    api::{ApiResource, GroupVersionKind, Object},
};
use serde::{Deserialize, Serialize};
use syshold::{
    person::{self, Scope},
    text::command_line,
};

pub const ID_LABEL: &str = "syshold.dev/id";
pub const POD_LABEL: &str = "syshold.dev/pod-uid";
/// In characters. The schema has the same limits.
const LINE_LIMIT: usize = 512;
const MOST_LINES: usize = 64;

pub type Hold = Object<Spec, Status>;

pub fn kind() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("syshold.dev", "v1", "Hold"))
}

pub fn api(client: Client) -> Api<Hold> {
    Api::default_namespaced_with(client, &kind())
}

/// All that the prompt would show, as text that is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub id: String,
    pub sandbox: String,
    pub action: String,
    pub target: String,
    pub program: String,
    pub details: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub answer: Option<Answer>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub verdict: Verdict,
    /// The chart's admission policy lets only this user write it.
    pub by: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Approve,
    Deny,
    Stop,
}

impl From<&person::Hold> for Spec {
    fn from(hold: &person::Hold) -> Self {
        let rows = hold.describe();
        let mut details = Vec::from_iter(rows.iter().take(MOST_LINES).map(|row| cut(row)));
        if rows.len() > MOST_LINES {
            details[MOST_LINES - 1] = format!("and {} more lines", rows.len() - MOST_LINES + 1);
        }
        Self {
            id: hold.id.to_string(),
            sandbox: hold.sandbox.to_string(),
            action: hold.action.to_string(),
            target: cut(&hold.target.to_string()),
            program: cut(&hold.lineage.actor().map(|actor| command_line(actor.argv.first())).unwrap_or_default()),
            details,
        }
    }
}

impl From<&Answer> for person::Answer {
    fn from(Answer { verdict, message, .. }: &Answer) -> Self {
        match verdict {
            Verdict::Approve => Self::Approve(Scope::Once),
            Verdict::Deny => Self::Deny { message: message.clone() },
            Verdict::Stop => Self::Stop,
        }
    }
}

/// Leaves out the middle, since the end of a path says the most.
fn cut(line: &str) -> String {
    let characters = Vec::from_iter(line.chars());
    if characters.len() <= LINE_LIMIT {
        return line.into();
    }
    let (head, tail) = (&characters[..LINE_LIMIT / 2 - 1], &characters[characters.len() - LINE_LIMIT / 2..]);
    head.iter().chain(&['…']).chain(tail).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_and_hostile_hold_becomes_bounded_text() {
        let mut hold: person::Hold = serde_json::from_str(include_str!("../../src/person/fixtures/hold.json")).unwrap();
        hold.target = syshold::action::Target::Path(format!("/\x1b[2J{}/notes.md", "é".repeat(9000)).into());
        hold.details = vec!["x".repeat(9000); 9000];
        let spec = Spec::from(&hold);
        assert!(spec.target.starts_with(r"/\x1b[2J") && spec.target.ends_with("/notes.md"), "{}", spec.target);
        assert_eq!((spec.target.chars().count(), spec.details.len()), (LINE_LIMIT, MOST_LINES));
        assert!(spec.details.iter().all(|line| line.chars().count() <= LINE_LIMIT));
        assert!(spec.details.last().unwrap().ends_with("more lines"));
    }
}
