//! `syshold undo`: shows the plan, asks, and carries it out.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow, ensure};

use super::select::{Selection, Subject};
use crate::{
    cli::question,
    person::control,
    state::Dirs,
    text::{Escaped, command_line},
    undo::{Caveat, Journal, Plan, Progress, Reversal, Scope, Step, Timeline, shorten},
};

pub struct Request {
    pub to: Option<u32>,
    pub yes: bool,
    pub force: bool,
    pub dry_run: bool,
}

impl Request {
    pub fn run(&self, dirs: &Dirs, selection: &Selection) -> Result<ExitCode> {
        let id = selection.run(dirs)?;
        let first_look = Timeline::read(dirs, &id)?;
        // Reversing an undo changes the files of the sandbox that it undid.
        let sandbox = first_look.undoes.last().filter(|sandbox| Journal::exists(dirs, sandbox));
        ensure!(sandbox.is_none() || !first_look.is_running, "undo {id} is still under way");
        let sandbox = &sandbox.unwrap_or(&id).clone();
        let pause = Timeline::is_live(dirs, sandbox)?.then(|| control::pause(dirs, sandbox)).transpose()?;
        let pause = pause
            .map(|pause| pause.with_context(|| format!("sandbox {sandbox} is starting or ending; try again")))
            .transpose()?;
        let timeline = if first_look.is_running { Timeline::read(dirs, &id)? } else { first_look };

        let subject = selection.select(dirs, timeline)?;
        let Subject { timeline, only, .. } = &subject;
        self.to.map_or(Ok(()), |step| timeline.check_step(step))?;
        let scope = Scope { from: self.to.unwrap_or(0), only, force: self.force, with_agent_state: false };
        let plan = Plan::make(timeline, scope, &Progress::on_terminal())?;
        self.show(&subject, &plan)?;
        if self.dry_run || !plan.steps.iter().any(Step::is_active) {
            return Ok(conclude(&subject, &plan, &[]));
        }
        ensure!(self.yes || confirm()?, "nothing was changed");
        let Reversal { id, report, unsaved } = plan.carry_out(timeline, scope, &Progress::on_terminal())?;
        pause.map_or(Ok(()), |pause| pause.resume())?;

        let status = conclude(&subject, &plan, &report.failures);
        if unsaved > 0 {
            eprintln!(
                "syshold: the disk is full, so no copy was kept of {unsaved} of the files that this removed or replaced"
            );
        }
        if report.done > 0 {
            let total = plan.steps.iter().filter(|step| !step.is_occupied()).count();
            let back = id.map(|id| format!("; `syshold undo {id}` reverses this")).unwrap_or_default();
            eprintln!("syshold: put back {} of {total} paths{back}", report.done);
        }
        Ok(status)
    }

    fn show(&self, Subject { start, timeline, .. }: &Subject, plan: &Plan) -> Result<()> {
        let (id, base) = (&timeline.id, &start.workspace);
        let mut text = format!("{id} ran `{}` in {}\n", command_line(&start.argv), Escaped::new(base));
        if let Some(boundary) = timeline.steps.iter().find(|boundary| Some(boundary.step) == self.to) {
            text += &format!("Back to before step {}, `{}`:\n", boundary.step, boundary.shown_command());
        }
        if !timeline.has_ended && !timeline.is_running {
            text +=
                "It was cut off: changes made since cannot be told from its own, and files that it created may stay.\n";
        }
        let mut in_git: BTreeMap<(&Path, bool, String), usize> = BTreeMap::new();
        for step in plan.steps.iter().filter(|step| !step.is_occupied()) {
            let why = step.explanation().map(|why| format!(": {why}")).unwrap_or_default();
            match step.git_dir().filter(|_| step.caveat.is_none_or(|caveat| caveat == Caveat::RepositoryMovedOn)) {
                Some(git_dir) => *in_git.entry((git_dir, step.is_skipped, why)).or_default() += 1,
                None => {
                    let name = |path: &Path| shorten(path, base, step.is_directory());
                    let from = step.from.as_deref().map(|from| format!("{} to ", name(from))).unwrap_or_default();
                    text += &format!("  {:<8} {from}{}{why}\n", step.verb(), name(&step.path));
                }
            }
        }
        for ((git_dir, is_skipped, why), count) in in_git {
            let verb = if is_skipped { "leave" } else { "revert" };
            text += &format!("  {verb:<8} {count} in {}{why}\n", shorten(git_dir, base, true));
        }
        if plan.steps.iter().all(Step::is_occupied) {
            text += "There is nothing to undo.\n";
        }
        // A closed pipe counts as success elsewhere. Here it would hide that nothing was put back.
        io::stdout().write_all(text.as_bytes()).map_err(|error| anyhow!("cannot show the plan: {error}"))
    }
}

fn confirm() -> Result<bool> {
    question::ask("Go ahead?")?.context("nothing was changed: there is no terminal to ask at, so give --yes")
}

/// Succeeds only if everything that was asked for is as it was.
fn conclude(subject: &Subject, plan: &Plan, failures: &[String]) -> ExitCode {
    for step in plan.steps.iter().filter(|step| step.is_occupied() && step.git_dir().is_none()) {
        let name = shorten(&step.path, &subject.start.workspace, true);
        eprintln!("syshold: {name} stays, since it holds files that are not undo's to remove");
    }
    plan.problems.iter().chain(failures).for_each(|problem| eprintln!("syshold: {problem}"));
    if plan.steps.iter().any(Step::is_held_back) {
        eprintln!("syshold: what others have changed is left as it is; --force saves it and then overwrites it");
    }
    if plan.is_whole() && failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
