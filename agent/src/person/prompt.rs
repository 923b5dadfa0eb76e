//! A hold in words, for the prompt, `syshold holds` and `syshold watch`.

use std::time::Duration;

use ratatui::text::Span;

use super::Hold;
use crate::{
    action::{Facts, Kind, Program},
    text::{Escaped, command_line},
};

const LABEL_WIDTH: usize = 7;
/// The part of a digest that is shown.
const DIGEST_DIGITS: usize = 12;
const SCRIPTS_SHOWN: usize = 3;
/// A longer chain is shown by its two ends.
const PROGRAMS_SHOWN: usize = 8;

/// Facts that should weigh on an answer, whatever the rule's reason is.
const WARNINGS: [(Facts, &str); 3] = [
    (Facts::UNSAVEABLE, "the old content cannot be saved, so this cannot be undone"),
    (Facts::AFTER_SECRET, "this sandbox has read a secret file"),
    (Facts::UNIDENTIFIED, "the program has no path"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Warning,
    Added,
    Removed,
}

/// A line that is safe to print.
pub type Row = (Tone, String);

/// The action and its object.
pub fn headline(hold: &Hold) -> String {
    let slash: &str = if hold.facts.contains(Facts::DIRECTORY) { "/" } else { "" };
    format!("{} {}{slash}", hold.action, hold.target)
}

/// How long it has waited, in whole seconds.
pub fn age(hold: &Hold) -> String {
    humantime::format_duration(Duration::from_secs(hold.since.elapsed().unwrap_or_default().as_secs())).to_string()
}

/// All that a person should know besides the headline, the most important first.
pub fn describe(hold: &Hold) -> Vec<Row> {
    let why: String = format!("{} (rule {})", Escaped::new(&hold.reason), Escaped::new(&hold.rule));
    let warnings = WARNINGS.iter().filter(|(fact, _)| hold.facts.contains(*fact));
    let mut rows: Vec<Row> = labelled("why", [(Tone::Plain, why)]);
    rows.extend(labelled("note", warnings.map(|(_, text)| (Tone::Warning, (*text).to_owned()))));
    let who: Vec<Row> = labelled("who", chain(hold));
    let details = |label: &str| labelled(label, hold.details.iter().map(|line| (diff_tone(line), line.clone())));
    // A small window cuts the end off, and of a script or a request, the content matters most.
    let has_content = hold.action == Kind::Script || hold.target.http().is_some();
    rows.extend(if has_content { [details("what"), who] } else { [who, details("more")] }.concat());
    rows
}

fn labelled(label: &str, rows: impl IntoIterator<Item = Row>) -> Vec<Row> {
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    rows.into_iter().zip(labels).map(|((tone, text), label)| (tone, format!("{label:LABEL_WIDTH$}{text}"))).collect()
}

pub fn diff_tone(line: &str) -> Tone {
    match line.as_bytes().first() {
        Some(b'+') => Tone::Added,
        Some(b'-') => Tone::Removed,
        _ => Tone::Plain,
    }
}

fn chain(hold: &Hold) -> Vec<Row> {
    let count: usize = hold.lineage.0.len();
    let hidden = 2..2 + count.saturating_sub(PROGRAMS_SHOWN);
    let mut rows: Vec<Row> = Vec::new();
    for (depth, (_, program)) in hold.lineage.programs().enumerate().filter(|(at, _)| !hidden.contains(at)).enumerate()
    {
        let indent: String = "  ".repeat(depth.saturating_sub(1));
        if depth == hidden.start && !hidden.is_empty() {
            rows.push((Tone::Faint, format!("{indent}… {} more programs", hidden.len())));
        }
        let branch: &str = if depth == 0 { "" } else { "└ " };
        let tone: Tone = if depth + hidden.len() + 1 == count { Tone::Strong } else { Tone::Plain };
        rows.push((tone, format!("{indent}{branch}{}", invocation(program))));
        rows.extend(evidence(program).map(|(tone, text)| (tone, format!("{}  {text}", "  ".repeat(depth)))));
    }
    rows
}

/// A program chooses its own `argv[0]`, so the file that runs is shown in its place.
fn invocation(program: &Program) -> String {
    let words = std::iter::once(program.exe.as_os_str()).chain(program.argv.iter().skip(1).map(AsRef::as_ref));
    command_line(words) + if program.argv_cut { " …" } else { "" }
}

fn evidence(program: &Program) -> impl Iterator<Item = Row> {
    let scripts = program.scripts.iter().take(SCRIPTS_SHOWN).map(|script| {
        (Tone::Faint, format!("runs {} (sha256 {:.DIGEST_DIGITS$})", Escaped::new(&script.path), script.sha256))
    });
    let unshown: usize = program.scripts.len().saturating_sub(SCRIPTS_SHOWN);
    let more: Option<Row> = (unshown > 0).then(|| (Tone::Faint, format!("and {unshown} more scripts")));
    let opaque: Option<Row> = program.opaque.then(|| (Tone::Warning, "opaque: it runs code that was not seen".into()));
    scripts.chain(more).chain(opaque)
}

/// Breaks `text` into at most `most` lines of `width` columns, the later ones indented. What does not fit is cut from
/// the middle, since both ends of a path or a command matter.
pub fn fold(text: &str, width: usize, most: usize) -> Vec<String> {
    let indent: String = " ".repeat(LABEL_WIDTH + 2);
    let mut lines: Vec<String> = vec![String::new()];
    let mut column: usize = 0;
    for character in text.chars() {
        let advance: usize = Span::raw(&*character.encode_utf8(&mut [0; 4])).width();
        if column + advance > width {
            lines.push(indent.clone());
            column = indent.len();
        }
        lines.last_mut().into_iter().for_each(|line| line.push(character));
        column += advance;
    }
    if lines.len() > most {
        lines.drain(most - 1..lines.len() - 1);
        lines[most - 1].replace_range(LABEL_WIDTH..indent.len(), "… ");
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(hold: &Hold) -> Vec<String> {
        describe(hold).into_iter().map(|(_, text)| text).collect()
    }

    #[test]
    fn a_hold_shows_its_reason_its_chain_and_its_details() {
        let expected = [
            "why    no other copy of this file exists (rule only-copy)",
            "who    /usr/bin/make clean",
            "         runs /home/ada/app/Makefile (sha256 2c26b46b68ff)",
            r"       └ /usr/bin/rm -f notes.md 'a\nb c'",
            "more   Makefile:7: rm -f notes.md",
        ];
        assert_eq!(text(&Hold::example()), expected);
    }

    #[test]
    fn a_long_chain_keeps_its_first_programs_and_its_actor() {
        let mut hold = Hold::example();
        let [make, rm] = [0, 1].map(|at| hold.lineage.0[at].clone());
        hold.lineage.0 = std::iter::repeat_n(make, 99).chain([rm]).collect();
        let text = text(&hold).join("\n");
        assert!(text.contains("… 92 more programs") && text.contains("/usr/bin/rm"), "{text}");
    }

    #[test]
    fn folding_counts_columns_and_keeps_both_ends() {
        assert_eq!(fold("漢字漢字漢字漢", 13, 3), ["漢字漢字漢字", "         漢"]);
        assert_eq!(fold(&format!("start{}end", "-".repeat(86)), 20, 2), ["start---------------", "       … -----end"]);
    }
}
