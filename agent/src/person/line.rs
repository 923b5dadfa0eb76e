//! From keys to an [`Answer`]. An answer is a whole line, so that a word meant for the agent, or a terminal's reply to
//! a query of the sandbox's, answers nothing.

use std::time::Duration;

use super::{Answer, Scope};

pub const INTERRUPT: u8 = 0x03;
const ESCAPE: u8 = 0x1b;
const BELL: u8 = 0x07;
const BACKSPACE: u8 = 0x08;
const DELETE: u8 = 0x7f;
const ERASE_LINE: u8 = 0x15;
pub const LONGEST_LINE: usize = 1000;
/// The gap between two prompts. Keys typed in it were meant for the first, and are dropped.
pub const GAP: Duration = Duration::from_millis(300);

/// What to type, and what it does.
pub const CHOICES: [(&str, &str); 8] = [
    ("y", "yes"),
    ("s", "yes for this sandbox"),
    ("a", "always"),
    ("r", "make it a rule"),
    ("y N", "yes, and to the next N"),
    ("n", "no"),
    ("n TEXT", "no, and tell the agent why"),
    ("stop", "end the sandbox"),
];

/// `None` for anything that is not plainly one of the [`CHOICES`].
pub fn parse(line: &str) -> Option<Answer> {
    let (word, rest): (&str, &str) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
    match (word.to_ascii_lowercase().as_str(), rest.trim()) {
        ("y" | "yes", "") => Some(Answer::Approve(Scope::Once)),
        ("y" | "yes", count) => count.parse().ok().filter(|&count| count > 0).map(Answer::Next),
        ("s" | "sandbox", "") => Some(Answer::Approve(Scope::Sandbox)),
        ("a" | "always", "") => Some(Answer::Approve(Scope::Always)),
        ("r" | "rule", "") => Some(Answer::Approve(Scope::Rule)),
        ("n" | "no", "") => Some(Answer::NO),
        ("n" | "no", message) => Some(Answer::Deny { message: Some(message.to_owned()) }),
        ("stop", "") => Some(Answer::Stop),
        _ => None,
    }
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Text,
    Escape,
    /// Ends with a letter or the like: an arrow key, a mouse report.
    Sequence,
    /// Ends with a bell or an escape: a colour, a title, the clipboard.
    String,
}

/// A line being typed at a terminal in raw mode.
#[derive(Default)]
pub struct Editor {
    bytes: Vec<u8>,
    state: State,
}

impl Editor {
    /// Gives the line when `byte` ends it.
    pub fn feed(&mut self, byte: u8) -> Option<String> {
        match (self.state, byte) {
            (_, ESCAPE) => self.state = State::Escape,
            (State::Escape, b'[' | b'O') => self.state = State::Sequence,
            (State::Escape, b']' | b'P' | b'X' | b'^' | b'_') => self.state = State::String,
            (State::Escape, _) | (State::Sequence, b'@'..=b'~') | (State::String, BELL) => self.state = State::Text,
            (State::Sequence | State::String, _) => {}
            (State::Text, b'\r' | b'\n') => return Some(std::mem::take(self).text()),
            (State::Text, BACKSPACE | DELETE) => {
                let mut text: String = self.text();
                text.pop();
                self.bytes = text.into_bytes();
            }
            (State::Text, ERASE_LINE) => self.bytes.clear(),
            (State::Text, b' '..) if self.bytes.len() < LONGEST_LINE => self.bytes.push(byte),
            (State::Text, _) => {}
        }
        None
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn typed(keys: &str) -> Vec<Answer> {
        let mut editor = Editor::default();
        keys.bytes().filter_map(|byte| parse(&editor.feed(byte)?)).collect()
    }

    #[test]
    fn every_choice_can_be_typed() {
        let keys: String = CHOICES.iter().map(|(keys, _)| keys.replace('N', "3") + "\r").collect();
        let [once, sandbox, always, rule] =
            [Scope::Once, Scope::Sandbox, Scope::Always, Scope::Rule].map(Answer::Approve);
        let with_message = Answer::Deny { message: Some("TEXT".into()) };
        assert_eq!(
            typed(&keys),
            [once, sandbox, always, rule, Answer::Next(3), Answer::NO, with_message, Answer::Stop]
        );
    }

    #[test]
    fn stray_typing_and_terminal_replies_answer_nothing() {
        for keys in ["y", "\r", "yes please\r", "a test\r", "y 0\r", "y -1\r", "\x1b[?1;2$y\r", "\x1b]l\ry\r\x1b\\\r"] {
            assert_eq!(typed(keys), [], "{keys:?}");
        }
    }

    #[test]
    fn a_line_can_be_corrected() {
        assert_eq!(typed("always\x15né\x7f\x1b[I\r"), [Answer::NO]);
    }
}
