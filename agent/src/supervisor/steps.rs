//! When undo gets a new step. A gate forgets its marks at every boundary, and those that come too fast share a step.

use std::{
    ffi::OsString,
    mem,
    time::{Duration, Instant},
};

use crate::{hook, text};

/// So many steps can begin at once, and after that [`PER_SECOND`].
const BURST: f64 = 10_000.0;
const PER_SECOND: f64 = 10.0;
/// Once a run has changed something, no step lasts longer. A file that stays open may be changing unseen.
const LONGEST: Duration = Duration::from_mins(5);
const MOST_UNWRITTEN: u64 = 256;
/// The most bytes of a command that name a step.
const NAME_LIMIT: usize = 1024;

pub struct Steps {
    count: u64,
    allowance: f64,
    refilled: Instant,
    began: Instant,
    command: String,
    has_changes: bool,
    /// A tool call has begun this step, so the command that carries it out does not begin another.
    awaits_command: bool,
}

impl Steps {
    pub fn new(now: Instant) -> Self {
        let (command, has_changes, awaits_command) = Default::default();
        Self { count: 0, allowance: BURST, refilled: now, began: now, command, has_changes, awaits_command }
    }

    pub fn note_change(&mut self) {
        self.has_changes = true;
    }

    /// Whether the step that has just begun calls for a checkpoint. Until there is one, steps are only in memory.
    pub fn needs_checkpoint(&self) -> bool {
        self.has_changes || self.count.is_multiple_of(MOST_UNWRITTEN)
    }

    /// Each of these returns the name of the step that begins, if one does.
    pub fn on_command(&mut self, argv: &[OsString], now: Instant) -> Option<String> {
        let is_new = !hook::is_hook(argv) && !mem::take(&mut self.awaits_command);
        is_new.then(|| self.begin(text::command_line(argv), now))?
    }

    /// `label` is safe to print.
    pub fn on_tool_call(&mut self, label: String, now: Instant) -> Option<String> {
        self.awaits_command = true;
        self.begin(label, now)
    }

    pub fn end_tool_call(&mut self) {
        self.awaits_command = false;
    }

    pub fn on_tick(&mut self, now: Instant) -> Option<String> {
        (self.has_changes && now - self.began >= LONGEST).then(|| self.carry_on(now))
    }

    /// Begins a step in the middle of a command.
    pub fn carry_on(&mut self, now: Instant) -> String {
        self.began = now;
        format!("{} (continued)", self.command)
    }

    fn begin(&mut self, mut command: String, now: Instant) -> Option<String> {
        let earned = (now - mem::replace(&mut self.refilled, now)).as_secs_f64() * PER_SECOND;
        self.allowance = BURST.min(self.allowance + earned);
        (self.allowance >= 1.0).then(|| {
            self.count += 1;
            command.truncate(command.floor_char_boundary(NAME_LIMIT));
            (self.allowance, self.began, self.command) = (self.allowance - 1.0, now, command.clone());
            command
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn a_flood_of_commands_gets_the_burst_and_then_the_rate() {
        let start = Instant::now();
        let mut steps = Steps::new(start);
        let mut flood = |now| (0..20_000).filter_map(|_| steps.on_command(&words("true"), now)).count();
        assert_eq!([flood(start), flood(start + Duration::from_secs(3))], [10_000, 30]);
    }

    #[test]
    fn a_tool_call_with_its_hooks_and_its_command_is_one_step() {
        let now = Instant::now();
        let mut steps = Steps::new(now);
        assert_eq!(steps.on_tool_call("Bash: make".into(), now).unwrap(), "Bash: make");
        assert_eq!(steps.on_command(&words("syshold hook claude"), now), None);
        assert_eq!(steps.on_command(&words("bash -c make"), now), None);
        assert_eq!(steps.on_command(&words("git status"), now).unwrap(), "git status");
    }

    #[test]
    fn a_long_command_is_divided_once_something_has_changed() {
        let start = Instant::now();
        let mut steps = Steps::new(start);
        steps.on_command(&words("sh job.sh"), start);
        assert_eq!(steps.on_tick(start + LONGEST), None);
        steps.note_change();
        assert_eq!(steps.on_tick(start + LONGEST).unwrap(), "sh job.sh (continued)");
        assert_eq!(steps.on_tick(start + LONGEST + LONGEST / 2), None);
    }
}
