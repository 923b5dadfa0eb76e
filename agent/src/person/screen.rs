//! The bytes that put a prompt on a terminal which the sandbox has been using, and take it off again.

use std::fmt::Write;

use nix::pty::Winsize;

use super::{
    Answer, Hold,
    line::{self, CHOICES},
    prompt::{self, Row, Tone},
};
use crate::text::Escaped;

/// Undoes what could hide or garble the prompt: an unfinished sequence or string, a synchronized update, colours and
/// concealment, another character set, insert mode, and a scrolling region.
const SANE: &str = "\x18\x1b\\\x1b[?2026l\x1b[0m\x1b(B\x0f\x1b[4l\x1b7\x1b[r\x1b8";
const ENTER_ALTERNATE: &str = "\x1b[?1049h";
const LEAVE_ALTERNATE: &str = "\x1b[?1049l";
const CLEAR: &str = "\x1b[H\x1b[2J";
/// An agent may have asked for keys in the kitty protocol. These push plain keys on that stack, and pop them.
const PLAIN_KEYS: &str = "\x1b[>0u";
const FORMER_KEYS: &str = "\x1b[<1u";
const GUTTER: &str = "│ ";

/// For a terminal that does not know its size.
const USUAL_SIZE: (usize, usize) = (80, 24);
const LEAST_WIDTH: usize = 24;
const HEADLINE_LINES: usize = 6;
const LINES_PER_ROW: usize = 2;
/// The reason and the start of the chain are shown however small the window is.
const LEAST_BODY_LINES: usize = 6;

/// Follows the sandbox's output, to know which screen it is on.
#[derive(Default)]
pub struct Tracker {
    /// The last bytes, since a sequence may be split between reads.
    tail: u64,
    pub is_alternate: bool,
}

impl Tracker {
    pub fn feed(&mut self, output: &[u8]) {
        for &byte in output {
            self.tail = self.tail << 8 | u64::from(byte);
            if let b'h' | b'l' = byte {
                let tail: [u8; 8] = self.tail.to_be_bytes();
                let modes: [&[u8]; 3] = [b"\x1b[?1049", b"\x1b[?1047", b"\x1b[?47"];
                if modes.iter().any(|mode| tail[..7].ends_with(mode)) {
                    self.is_alternate = byte == b'h';
                }
            }
        }
    }
}

/// Where a prompt goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// Below the output of a program that prints line by line. It stays there as a record.
    Inline,
    /// On the alternate screen, for a program that draws on the main one. The terminal restores that exactly.
    Aside,
    /// Over a full-screen program, which is asked to draw again afterwards.
    Over,
}

impl Placement {
    pub fn enter(self) -> String {
        match self {
            Self::Inline => format!("{SANE}\r\n\x1b[J"),
            Self::Aside => format!("\x18{ENTER_ALTERNATE}{SANE}{PLAIN_KEYS}{CLEAR}"),
            Self::Over => format!("{SANE}{PLAIN_KEYS}{CLEAR}"),
        }
    }

    pub fn leave(self, outcome: &str) -> String {
        match self {
            Self::Inline => format!("\r\x1b[K{} {outcome}\r\n", paint(Tone::Warning, "╰")),
            Self::Aside => format!("{FORMER_KEYS}{LEAVE_ALTERNATE}"),
            Self::Over => format!("{FORMER_KEYS}{CLEAR}"),
        }
    }
}

fn paint(tone: Tone, text: &str) -> String {
    let code: &str = match tone {
        Tone::Strong => "1",
        Tone::Faint => "2",
        Tone::Warning => "33",
        Tone::Added => "32",
        Tone::Removed => "31",
        Tone::Plain => return text.to_owned(),
    };
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        return text.to_owned();
    }
    format!("\x1b[{code}m{text}\x1b[0m")
}

/// The columns beside the gutter, and the rows.
fn room(size: &Winsize) -> (usize, usize) {
    let (columns, rows) = if size.ws_col == 0 { USUAL_SIZE } else { (size.ws_col.into(), size.ws_row.into()) };
    (columns.max(LEAST_WIDTH) - GUTTER.chars().count() - 1, rows)
}

/// The prompt, down to the line above the answer. It fits the window, so that no flood of arguments can push the action
/// out of sight.
pub fn card(hold: &Hold, others: usize, size: &Winsize) -> String {
    let (width, height): (usize, usize) = room(size);
    let folded =
        |(tone, text): Row, most: usize| prompt::fold(&text, width, most).into_iter().map(move |line| (tone, line));
    let head: Vec<Row> = folded((Tone::Strong, prompt::headline(hold)), HEADLINE_LINES).collect();
    let mut body: Vec<Row> = prompt::describe(hold).into_iter().flat_map(|row| folded(row, LINES_PER_ROW)).collect();
    let menu: Vec<Row> = menu(hold, width);
    // Besides these there are the title, two blank lines and the answer's line.
    let fits: usize = height.saturating_sub(head.len() + menu.len() + 4).max(LEAST_BODY_LINES);
    if body.len() > fits {
        let more: String = format!("… {} more lines: syshold holds", body.len() - fits + 1);
        body.splice(fits - 1.., [(Tone::Faint, more)]);
    }

    let queued: String = if others > 0 { format!(", and {others} more") } else { String::new() };
    let mut card: String = paint(Tone::Warning, &format!("╭ syshold holds {}{queued}", hold.id)) + "\r\n";
    let blank = || vec![(Tone::Plain, String::new())];
    for (tone, text) in [head, blank(), body, blank(), menu].concat() {
        let _ = write!(card, "{}{}\r\n", paint(Tone::Warning, GUTTER), paint(tone, &text));
    }
    card
}

/// The choices that would be kept, on as few lines as hold them.
pub fn menu(hold: &Hold, width: usize) -> Vec<Row> {
    let mut lines: Vec<String> = Vec::new();
    let is_offered = |keys: &str| !matches!(line::parse(keys), Some(Answer::Approve(scope)) if !hold.offers(scope));
    for (keys, meaning) in CHOICES.into_iter().filter(|(keys, _)| is_offered(keys)) {
        let choice: String = format!("[{keys}] {meaning}");
        match lines.last_mut() {
            Some(line) if line.len() + 2 + choice.len() <= width => *line += &format!("  {choice}"),
            _ => lines.push(choice),
        }
    }
    lines.into_iter().map(|line| (Tone::Plain, line)).collect()
}

/// Draws the last line again, with the end of what has been typed.
pub fn answer_line(typed: &str, is_retry: bool, size: &Winsize) -> String {
    let question: &str = if is_retry { "Type a choice, then Enter: " } else { "Allow? " };
    let typed: Vec<char> = Escaped::new(typed).to_string().chars().collect();
    let shown: String =
        typed[typed.len().saturating_sub(room(size).0.saturating_sub(question.len()))..].iter().collect();
    format!("\r\x1b[K{} {}{shown}", paint(Tone::Warning, "╰"), paint(Tone::Strong, question))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_alternate_screen_is_followed_across_reads() {
        let mut tracker = Tracker::default();
        for (output, expected) in [("a\x1b[?10", false), ("49hello", true), ("\x1b[?25l", true), ("\x1b[?47l", false)] {
            tracker.feed(output.as_bytes());
            assert_eq!(tracker.is_alternate, expected, "{output:?}");
        }
    }

    #[test]
    fn a_huge_hold_still_fits_the_window() {
        let mut hold = Hold::example();
        hold.target = format!("/{}/end", "x".repeat(4000)).parse().unwrap();
        hold.details = vec!["y".repeat(500); 500];
        let card = card(&hold, 0, &Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 });
        assert_eq!(card.lines().count(), 23);
        assert!(["delete /x", "/end", "/usr/bin/rm", "more lines", "[stop]"].iter().all(|part| card.contains(part)));
    }
}
