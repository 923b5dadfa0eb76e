//! The holds of the user's running sandboxes.

use anyhow::{Context, Result, ensure};
use syshold_review::model::{self, Choice};

use crate::{
    person::{Answer, Hold, Scope, control, prompt},
    state::Dirs,
};

const GONE: &str = "that hold is not waiting: it was answered, it timed out, or its process has gone";

fn waiting(dirs: &Dirs) -> Result<impl Iterator<Item = Hold>> {
    Ok(control::survey(dirs)?.sandboxes.into_iter().flat_map(|sandbox| sandbox.holds))
}

pub fn list(dirs: &Dirs) -> Result<Vec<model::Hold>> {
    let show = |hold: Hold| model::Hold {
        id: hold.id.to_string(),
        sandbox: hold.sandbox.to_string(),
        headline: prompt::headline(&hold),
        since: format!(
            "{} UTC",
            humantime::format_rfc3339_seconds(hold.since).to_string().get(11..19).unwrap_or_default()
        ),
        lines: hold.describe(),
        can_remember: hold.offers(Scope::Sandbox),
        can_be_a_rule: hold.offers(Scope::Rule),
    };
    Ok(waiting(dirs)?.map(show).collect())
}

pub fn answer(dirs: &Dirs, id: &str, choice: Choice) -> Result<()> {
    let hold = waiting(dirs)?.find(|hold| hold.id.to_string() == id).context(GONE)?;
    let answer = match choice {
        Choice::Once => Answer::Approve(Scope::Once),
        Choice::Sandbox => Answer::Approve(Scope::Sandbox),
        Choice::Always => Answer::Approve(Scope::Always),
        Choice::Rule => Answer::Approve(Scope::Rule),
        Choice::Next(count) => Answer::Next(count),
        Choice::Deny(message) => Answer::Deny { message },
        Choice::Stop => Answer::Stop,
    };
    ensure!(control::answer_for(dirs, &hold, answer, "the review page")?, GONE);
    Ok(())
}
