//! One type for each template.

use anyhow::Result;
use askama::Template;

use crate::model::{Diff, Found, Hold, Page, Reverted, Run, Timeline, Tree, Undo};

pub const STYLE: &str = include_str!("../assets/style.css");
pub const SCRIPT: &str = include_str!("../assets/page.js");

/// The class of a line of a diff.
fn tone(line: &str) -> &'static str {
    match line.trim_start_matches("       ").as_bytes().first() {
        Some(b'+') => "added",
        Some(b'-') => "removed",
        Some(b'@') => "hunk",
        _ => "same",
    }
}

#[derive(Template)]
#[template(path = "runs.html")]
pub struct Runs<'a> {
    /// What every link starts with.
    pub root: &'a str,
    pub runs: Page<Run>,
}

#[derive(Template)]
#[template(path = "steps.html")]
pub struct Steps<'a> {
    pub root: &'a str,
    pub run: Run,
    pub timeline: Timeline,
}

#[derive(Template)]
#[template(path = "changes.html")]
pub struct Changes<'a> {
    pub root: &'a str,
    pub run: Run,
    pub step: Option<u32>,
    pub diff: Diff,
}

#[derive(Template)]
#[template(path = "processes.html")]
pub struct Processes<'a> {
    pub root: &'a str,
    pub run: Run,
    pub step: Option<u32>,
    pub tree: Tree,
}

#[derive(Template)]
#[template(path = "search.html")]
pub struct Search<'a> {
    pub root: &'a str,
    pub run: Run,
    pub text: String,
    pub found: Found,
}

#[derive(Template)]
#[template(path = "plan.html")]
pub struct Plan<'a> {
    pub root: &'a str,
    pub run: Run,
    pub undo: Undo,
    pub plan: String,
    pub digest: String,
    /// Another plan was confirmed.
    pub has_changed: bool,
}

#[derive(Template)]
#[template(path = "undone.html")]
pub struct Undone<'a> {
    pub root: &'a str,
    pub run: Run,
    pub reverted: Reverted,
}

#[derive(Template)]
#[template(path = "holds.html")]
pub struct Holds<'a> {
    pub root: &'a str,
    pub holds: Vec<Hold>,
}

#[derive(Template)]
#[template(path = "failure.html")]
pub struct Failure<'a> {
    pub root: &'a str,
    pub cause: String,
}

#[derive(Template)]
#[template(path = "report.html")]
struct Report {
    /// Empty, so that the shared parts leave out their links.
    root: &'static str,
    run: Run,
    timeline: Timeline,
    step: Option<u32>,
    diff: Diff,
    tree: Tree,
}

/// One run as a page that loads nothing.
pub fn report(run: Run, timeline: Timeline, diff: Diff, tree: Tree) -> Result<String> {
    Ok(Report { root: "", run, timeline, step: None, diff, tree }.render()?)
}
