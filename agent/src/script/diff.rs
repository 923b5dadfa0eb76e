//! What changed in a script, short enough for a prompt.

use std::time::{Duration, Instant};

use similar::{Algorithm, ChangeTag, DiffOp};

use crate::text::Escaped;

const CONTEXT: usize = 2;
const LINE_LIMIT: usize = 60;
/// The most bytes of a line that are shown.
const WIDTH: usize = 200;
/// The most lines of each side that are compared, from the first that differs.
const COMPARED: usize = 20_000;
/// Past this the diff is still right, but no longer the shortest.
const PATIENCE: Duration = Duration::from_millis(200);

/// A unified diff without its file header. Safe to print.
pub fn lines(old: &[u8], new: &[u8]) -> Vec<String> {
    let same: usize = split(old).zip(split(new)).take_while(|(old, new)| old == new).count();
    let skipped: usize = same.saturating_sub(CONTEXT);
    let [old, new]: [Vec<&[u8]>; 2] = [old, new].map(|text| split(text).skip(skipped).take(COMPARED).collect());
    let deadline: Option<Instant> = Some(Instant::now() + PATIENCE);
    let operations: Vec<DiffOp> = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);

    let mut lines: Vec<String> = Vec::new();
    let mut unshown: usize = 0;
    for hunk in similar::group_diff_ops(operations, CONTEXT) {
        if let Some(first) = hunk.first().filter(|_| lines.len() < LINE_LIMIT) {
            lines.push(format!("@@ line {}", skipped + first.new_range().start + 1));
        }
        for change in hunk.iter().flat_map(|operation| operation.iter_changes(&old, &new)) {
            if lines.len() < LINE_LIMIT {
                let line: &[u8] = change.value();
                lines.push(format!("{}{}", change.tag(), clip(line.strip_suffix(b"\n").unwrap_or(line), 0)));
            } else if change.tag() != ChangeTag::Equal {
                unshown += 1;
            }
        }
    }
    if unshown > 0 {
        lines.push(format!("… and {unshown} more changed lines"));
    }
    if old.len().max(new.len()) == COMPARED {
        lines.push(format!("… and what follows line {} was not compared", skipped + COMPARED));
    }
    lines
}

fn split(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

/// The part of a line around the byte at `focus`, saying how much is left out. Safe to print.
pub fn clip(line: &[u8], focus: usize) -> String {
    let start: usize = focus.saturating_sub(WIDTH / 2).min(line.len().saturating_sub(WIDTH));
    let end: usize = line.len().min(start + WIDTH);
    let before: &str = if start > 0 { "… " } else { "" };
    let after: String = if end < line.len() { format!(" … {} more bytes", line.len() - end) } else { String::new() };
    // A tab is harmless, and every recipe of a Makefile starts with one.
    let parts: Vec<String> = line[start..end].split(|byte| *byte == b'\t').map(|it| Escaped(it).to_string()).collect();
    format!("{before}{}{after}", parts.join("    "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_shown_with_its_context_however_far_down() {
        let head = "same\n".repeat(50_000);
        let diff = lines(format!("{head}old\nend\n").as_bytes(), format!("{head}\tnew\nend\n").as_bytes());
        assert_eq!(diff, ["@@ line 49999", " same", " same", "-old", "+    new", " end"]);
    }

    #[test]
    fn hostile_content_is_escaped_and_what_is_cut_is_counted() {
        assert_eq!(lines(b"", b"\x1b[2J\xff\rok"), ["@@ line 1", r"+\x1b[2J\xff\rok"]);
        assert!(lines(b"", &[b' '; 1000])[1].ends_with("… 800 more bytes"));
        assert_eq!(lines(b"", &b"x\n".repeat(100))[LINE_LIMIT], "… and 41 more changed lines");
        assert!(lines(b"", &b"x\n".repeat(30_000)).last().unwrap().contains("line 20000 was not compared"));
    }
}
