//! The files that a run or a step changed.

use anyhow::{Result, anyhow};
use syshold_review::model::{Diff, Few, File, Page};

use super::{cut, run::Recorded};
use crate::{
    policy::Policy,
    text::Escaped,
    undo::{Changed, Comparison, Progress},
};

const MOST_NAMES: usize = 12;
const FILES_ON_A_PAGE: usize = 50;
const FILES_IN_A_REPORT: usize = 500;
const MOST_LINES: usize = 400;

#[derive(Clone, Copy)]
pub enum Extent<'a> {
    Page(usize),
    /// Without the content of what this policy calls secret.
    Report(&'a Policy),
}

/// Returns the number of git's own paths that changed.
fn compare(
    run: &Recorded<'_>,
    step: Option<u32>,
    names_only: bool,
    visit: &mut dyn FnMut(Changed<'_>) -> Result<()>,
) -> Result<usize> {
    let timeline = run.undo.as_ref().map_err(|error| anyhow!("{error:#}"))?;
    Comparison { timeline, base: &run.start.workspace, only: &[], step, names_only }.each(&Progress::hidden(), visit)
}

fn text_of(changed: &Changed<'_>) -> Result<String> {
    let mut text = Vec::new();
    (changed.write)(&mut text)?;
    Ok(String::from_utf8(text)?)
}

/// A line for each change, as `syshold diff --names` prints it, and one for a failure.
pub fn each_name(run: &Recorded<'_>, step: Option<u32>, mut visit: impl FnMut(String)) {
    let each =
        &mut |changed: Changed<'_>| text_of(&changed).map(|text| text.lines().for_each(|line| visit(line.into())));
    // If there is nothing to compare, the timeline names the cause.
    if let (Ok(_), Err(error)) = (&run.undo, compare(run, step, true, each)) {
        visit(format!("the changed files cannot be listed: {error:#}"));
    }
}

pub fn names(run: &Recorded<'_>, step: u32) -> Few<String> {
    let mut names = Few::default();
    each_name(run, Some(step), |name| names.push(MOST_NAMES, || cut(name)));
    names
}

pub fn diff(run: &Recorded<'_>, step: Option<u32>, extent: Extent<'_>) -> Result<Diff> {
    let (number, size) = match extent {
        Extent::Page(number) => (number, FILES_ON_A_PAGE),
        Extent::Report(_) => (0, FILES_IN_A_REPORT),
    };
    let (mut items, mut count) = (Vec::new(), 0);
    let in_git = compare(run, step, false, &mut |changed| {
        if count / size == number {
            let is_secret = |policy: &Policy| {
                changed.names.iter().flat_map(|path| path.file_name()).any(|name| policy.is_secret(name))
            };
            items.push(file(&changed, matches!(extent, Extent::Report(policy) if is_secret(policy)))?);
        }
        count += 1;
        Ok(())
    })?;
    Ok(Diff { files: Page { items, number, count: count.div_ceil(size) }, in_git })
}

fn file(changed: &Changed<'_>, is_withheld: bool) -> Result<File> {
    let text = text_of(changed)?;
    let (head, patch) = text.split_once("\n--- a/").unwrap_or((&text, ""));
    let (notes, headlines): (Vec<&str>, Vec<&str>) = head.lines().partition(|line| line.starts_with(' '));
    let mut file = File {
        path: Escaped::new(changed.path).to_string(),
        headline: cut(headlines.join("; ")),
        notes: notes.into_iter().map(|note| note.trim().into()).collect(),
        lines: Few::default(),
    };
    if is_withheld {
        file.notes = vec!["This is a secret file, so its content is left out.".into()];
    } else {
        // Past the two lines that repeat its name.
        patch.lines().skip(2).for_each(|line| file.lines.push(MOST_LINES, || cut(line.into())));
    }
    Ok(file)
}
