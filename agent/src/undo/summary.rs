//! Counts what a run or a step changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{
    git::Finder,
    state::State,
    timeline::{Difference, Timeline, WHOLE_RUN},
};

/// How many files differ from what they were. Directories count only if renamed, and git's own files not one by one.
#[derive(Debug, Default, PartialEq)]
pub struct Summary {
    changed: usize,
    created: usize,
    deleted: usize,
    renamed: usize,
    in_git: bool,
    in_directories: bool,
    /// Safe to print.
    pub warnings: Vec<String>,
}

impl Timeline {
    pub fn summary(&self) -> Summary {
        let (mut summary, mut finder) = (Summary::default(), Finder::default());
        self.differences(WHOLE_RUN).for_each(|difference| summary.count(&difference, &mut finder));
        let lost = self.histories.values().filter(|history| {
            history.spans.iter().any(|span| {
                span.before.file().is_some_and(|file| file.backing.is_none())
                    && !span.after.as_ref().is_some_and(|after| after.has_content_of(&span.before))
            })
        });
        let lost = Some(lost.count()).filter(|count| *count > 0);
        summary.warnings.extend(lost.map(|count| format!("the old content of {} could not be saved", files(count))));
        summary
    }

    /// By step, for those that changed anything.
    pub fn summaries(&self) -> BTreeMap<u32, Summary> {
        let (mut summaries, mut finder) = (BTreeMap::<u32, Summary>::new(), Finder::default());
        for (node, history) in &self.histories {
            let moves = history.moves.iter().map(|moved| moved.moment.step);
            for step in history.spans.iter().map(|span| span.moment.step).chain(moves).collect::<BTreeSet<u32>>() {
                if let Some(difference) = self.difference(*node, step..=step) {
                    summaries.entry(step).or_default().count(&difference, &mut finder);
                }
            }
        }
        summaries
    }
}

impl Summary {
    fn count(&mut self, difference: &Difference<'_>, finder: &mut Finder) {
        // A span that is still open has an outcome that nobody knows yet.
        let states = difference.spans.and_then(|(first, last)| Some((&first.before, last.after.as_ref()?)));
        let is_renamed = difference.is_renamed && states.is_none_or(|(old, new)| old.exists() && new.exists());
        let states = states.filter(|(before, after)| !before.matches(after));
        if (is_renamed || states.is_some()) && finder.enclosing(difference.path()).is_some() {
            self.in_git = true;
            return;
        }
        self.renamed += usize::from(is_renamed);
        let is_file = |state: &State| state.exists() && !state.is_directory();
        match states.map(|(before, after)| (is_file(before), is_file(after))) {
            Some((true, true)) => self.changed += 1,
            Some((false, true)) => self.created += 1,
            Some((true, false)) => self.deleted += 1,
            Some((false, false)) => self.in_directories = true,
            None => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.changed + self.created + self.deleted + self.renamed == 0 && !self.in_git && !self.in_directories
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [
            (self.changed, "changed"),
            (self.created, "created"),
            (self.deleted, "deleted"),
            (self.renamed, "renamed"),
        ];
        let mut parts = Vec::new();
        for (count, verb) in counts.into_iter().filter(|(count, _)| *count > 0) {
            parts.push(format!("{} {verb}", if parts.is_empty() { files(count) } else { count.to_string() }));
        }
        parts.extend(self.in_git.then(|| ".git changed".to_owned()));
        if parts.is_empty() {
            parts.push(if self.in_directories { "only directories changed" } else { "no file changed" }.to_owned());
        }
        formatter.write_str(&parts.join(", "))
    }
}

fn files(count: usize) -> String {
    format!("{count} {}", if count == 1 { "file" } else { "files" })
}
