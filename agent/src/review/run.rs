//! One run: its log laid over its steps. The two are joined by their times, which come from one clock.

use std::{collections::HashSet, time::SystemTime};

use anyhow::Result;
use syshold_review::model::{Few, Found, Page, Run, STEPS_ON_A_PAGE, Step, Timeline, Tone, Tree};

use super::{changes, cut, events};
use crate::{
    audit::{self, Claim, ClaimKind, Entry, Index, Record, Start, show},
    state::{Dirs, SandboxId},
    text::{Escaped, command_line},
    undo::{self, Boundary},
};

const MOST_PROBLEMS: usize = 5;
const MOST_ATTENTION: usize = 100;
const MOST_EVENTS_IN_A_STEP: usize = 20;
const MOST_TREE_RECORDS: usize = 5000;
const MOST_FOUND: usize = 200;

pub struct Recorded<'a> {
    dirs: &'a Dirs,
    pub id: SandboxId,
    pub start: Start,
    /// An error if what was saved has been collected.
    pub undo: Result<undo::Timeline>,
    /// When each step began.
    times: Vec<SystemTime>,
}

pub fn describe(dirs: &Dirs, id: &SandboxId) -> Run {
    let start = audit::start(dirs, id);
    let is_undo = start.as_ref().is_some_and(|start| start.backend.is_none());
    let Start { argv, workspace, task, .. } = start.unwrap_or_default();
    let began = id.time().map(|time| humantime::format_rfc3339_seconds(time).to_string()).unwrap_or_default();
    Run {
        id: Escaped::new(id.as_str()).to_string(),
        began: began.replace('T', " ").replace('Z', " UTC"),
        command: if argv.is_empty() { "(its log has no start)".into() } else { cut(command_line(&argv)) },
        workspace: Escaped::new(&workspace).to_string(),
        task: task.map(|task| cut(Escaped::new(&task).to_string())),
        is_running: audit::is_being_written(&audit::path(dirs, id)).unwrap_or(false),
        is_undo,
    }
}

fn time_of(text: &str) -> SystemTime {
    humantime::parse_rfc3339(text).unwrap_or(SystemTime::UNIX_EPOCH)
}

impl<'a> Recorded<'a> {
    pub fn open(dirs: &'a Dirs, id: SandboxId) -> Self {
        let undo = undo::Timeline::read(dirs, &id);
        let times = undo.iter().flat_map(|undo| &undo.steps).map(|step| time_of(&step.time)).collect();
        Self { dirs, start: audit::start(dirs, &id).unwrap_or_default(), id, undo, times }
    }

    fn steps(&self) -> &[Boundary] {
        self.undo.as_ref().map_or(&[], |undo| &undo.steps)
    }

    /// The position of the step that was under way. What came before the first counts as that one's.
    fn position_at(&self, time: SystemTime) -> usize {
        self.times.partition_point(|&began| began <= time).saturating_sub(1)
    }

    fn link(&self, position: usize) -> Option<(u32, usize)> {
        self.steps().get(position).map(|step| (step.step, position / STEPS_ON_A_PAGE))
    }

    pub fn timeline(&self, index: &Index, page: Option<usize>) -> Timeline {
        let size = page.map_or(self.steps().len().max(1), |_| STEPS_ON_A_PAGE);
        let mut steps = Page::of(self.steps(), page.unwrap_or(0), size, |boundary| Step {
            number: Some(boundary.step),
            clock: show::plain(boundary.time.get(11..19).unwrap_or_default()),
            command: boundary.shown_command(),
            files: changes::names(self, boundary.step),
            ..Step::default()
        });
        if steps.items.is_empty() {
            steps.items.push(Step { command: cut(command_line(&self.start.argv)), ..Step::default() });
        }
        let first = steps.number * size;
        let mut timeline = Timeline { records: index.lines, step_count: self.steps().len(), ..self.summary_of(index) };
        let (mut in_steps, mut in_attention) = (HashSet::new(), HashSet::new());
        for &place in &index.places {
            let Some(record) = index.read(place) else {
                timeline.problems.push(MOST_PROBLEMS, || damaged(place.line));
                continue;
            };
            let position = self.position_at(place.time);
            match &record {
                Record::End(end) => timeline.status = Some(end.status),
                // It leads to the step that comes next.
                Record::Claim(Claim { what: ClaimKind::Request, text }) => {
                    let next = (position + 1).min(self.steps().len().saturating_sub(1));
                    if let Some(step) = next.checked_sub(first).and_then(|at| steps.items.get_mut(at)) {
                        step.request = Some(cut(show::plain(text)));
                    }
                }
                _ => {}
            }
            let Some((mut event, is_pressing)) = events::describe(&record, &self.start.workspace) else { continue };
            event.step = self.link(position);
            timeline.denied += usize::from(event.tone == Tone::Denied);
            let key = (event.label, event.what.clone());
            if is_pressing && (timeline.attention.items.len() == MOST_ATTENTION || in_attention.insert(key.clone())) {
                timeline.attention.push(MOST_ATTENTION, || event.clone());
            }
            if let Some(step) = position.checked_sub(first).and_then(|at| steps.items.get_mut(at))
                && (step.events.items.len() == MOST_EVENTS_IN_A_STEP || in_steps.insert((position, key)))
            {
                step.events.push(MOST_EVENTS_IN_A_STEP, || event);
            }
        }
        // What happened matters more than what was stopped.
        timeline.attention.items.sort_by_key(|event| event.tone == Tone::Denied);
        Timeline { steps, ..timeline }
    }

    /// What changed in all, and what cannot be read.
    fn summary_of(&self, index: &Index) -> Timeline {
        let mut problems = Few::default();
        let mut note = |problem: String| problems.push(MOST_PROBLEMS, || problem);
        index.damaged.iter().for_each(|&line| note(damaged(line)));
        let changes = match &self.undo {
            Ok(undo) => {
                undo.damaged.iter().for_each(|line| note(format!("Line {line} of the undo journal is damaged.")));
                let summary = undo.summary();
                summary.warnings.iter().cloned().for_each(note);
                summary.to_string()
            }
            Err(error) => {
                note(format!("Steps and files cannot be shown: {error:#}."));
                "not known".into()
            }
        };
        Timeline { changes, problems, ..Timeline::default() }
    }

    /// With the position of each one's step.
    fn entries(&self) -> Result<impl Iterator<Item = (usize, Entry)>> {
        let entries = audit::read(&audit::path(self.dirs, &self.id))?.flatten();
        Ok(entries.map(|entry| (self.position_at(time_of(&entry.time)), entry)))
    }

    pub fn tree(&self, step: Option<u32>) -> Result<Tree> {
        let is_wanted = |position| step.is_none_or(|step| self.link(position).is_some_and(|(at, _)| at == step));
        let mut records = self.entries()?.filter(|(position, _)| is_wanted(*position));
        let (mut tree, mut text) = (show::Tree::default(), Vec::new());
        records.by_ref().take(MOST_TREE_RECORDS).for_each(|(_, entry)| tree.add(&entry.record));
        tree.write(&mut text)?;
        Ok(Tree {
            items: String::from_utf8(text)?.lines().map(|line| cut(line.into())).collect(),
            more: records.count(),
        })
    }

    /// In the steps' commands, the changed paths and the log, whatever the case.
    pub fn search(&self, text: &str) -> Result<Found> {
        let (mut found, text) = (Found::default(), text.to_lowercase());
        let mut offer = |line: String, place| {
            if line.to_lowercase().contains(&text) {
                found.push(MOST_FOUND, || (cut(line), place));
            }
        };
        for (position, step) in self.steps().iter().enumerate() {
            offer(step.shown_command(), self.link(position));
        }
        changes::each_name(self, None, |name| offer(name, None));
        self.entries()?.for_each(|(position, entry)| offer(show::line(&entry), self.link(position)));
        Ok(found)
    }
}

fn damaged(line: usize) -> String {
    format!("Line {line} of the log is damaged. The others are shown.")
}
