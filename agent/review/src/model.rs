//! What the pages show. Its text is already safe to print, and the templates escape it again for HTML.

use serde::Deserialize;

pub const STEPS_ON_A_PAGE: usize = 50;

/// A part of a long list.
pub struct Page<T> {
    pub items: Vec<T>,
    /// From 0.
    pub number: usize,
    pub count: usize,
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self { items: Vec::new(), number: 0, count: 1 }
    }
}

impl<T> Page<T> {
    /// A number past the end gives the last page.
    pub fn of<U>(all: &[U], number: usize, size: usize, show: impl FnMut(&U) -> T) -> Self {
        let count = all.len().div_ceil(size).max(1);
        let number = number.min(count - 1);
        Self { items: all.iter().skip(number * size).take(size).map(show).collect(), number, count }
    }
}

/// The first of a list, and how many were left out.
pub struct Few<T> {
    pub items: Vec<T>,
    pub more: usize,
}

impl<T> Default for Few<T> {
    fn default() -> Self {
        Self { items: Vec::new(), more: 0 }
    }
}

impl<T> Few<T> {
    pub fn push(&mut self, most: usize, item: impl FnOnce() -> T) {
        if self.items.len() < most { self.items.push(item()) } else { self.more += 1 }
    }
}

pub struct Run {
    pub id: String,
    pub began: String,
    pub command: String,
    pub workspace: String,
    pub task: Option<String>,
    pub is_running: bool,
    pub is_undo: bool,
}

#[derive(Default)]
pub struct Timeline {
    /// As "3 files changed".
    pub changes: String,
    pub records: usize,
    pub denied: usize,
    pub status: Option<u8>,
    /// Where the log or the journal is damaged.
    pub problems: Few<String>,
    pub attention: Few<Event>,
    pub steps: Page<Step>,
    pub step_count: usize,
}

#[derive(Default)]
pub struct Step {
    /// None for a run whose steps are not known.
    pub number: Option<u32>,
    pub clock: String,
    /// What the user asked of the agent just before, by the agent's own word.
    pub request: Option<String>,
    pub command: String,
    pub files: Few<String>,
    pub events: Few<Event>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Warning,
    Denied,
}

#[derive(Clone)]
pub struct Event {
    pub tone: Tone,
    /// A word or two, as "guarded file".
    pub label: &'static str,
    pub what: String,
    pub why: String,
    /// What is to be typed is between backticks.
    pub mend: Option<String>,
    /// The step's number, and the page that has it.
    pub step: Option<(u32, usize)>,
}

#[derive(Default)]
pub struct Diff {
    pub files: Page<File>,
    /// Changed paths in git's own directories.
    pub in_git: usize,
}

pub struct File {
    /// Absolute, in the log's escaping.
    pub path: String,
    pub headline: String,
    /// Why the content is not shown, among others.
    pub notes: Vec<String>,
    /// As in a unified diff.
    pub lines: Few<String>,
}

/// Each line is indented by its depth.
pub type Tree = Few<String>;

/// Each line with its step, and that step's page.
pub type Found = Few<(String, Option<(u32, usize)>)>;

#[derive(Clone, Default, Deserialize)]
pub struct Undo {
    /// Back to before this step, or else to before the run.
    pub to: Option<u32>,
    /// Only this file.
    pub path: Option<String>,
}

pub struct Reverted {
    pub is_whole: bool,
    pub output: String,
    /// The undo's own run, if it changed anything.
    pub run: Option<String>,
}

pub struct Hold {
    pub id: String,
    pub sandbox: String,
    pub headline: String,
    pub since: String,
    pub lines: Vec<String>,
    pub can_remember: bool,
    pub can_be_a_rule: bool,
}

pub enum Choice {
    Once,
    Sandbox,
    Always,
    Rule,
    Next(u32),
    Deny(Option<String>),
    Stop,
}

impl Tone {
    pub(crate) fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Warning => "warning",
            Self::Denied => "denied",
        }
    }
}
