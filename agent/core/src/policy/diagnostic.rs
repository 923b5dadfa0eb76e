//! Errors that show the file, the line, the place in it and the mend.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::text::Escaped;

/// How alike two words must be, from 0 to 1, for one to be offered in place of the other.
const LIKENESS: f64 = 0.8;

/// Something wrong at one place in a policy's text.
#[derive(Debug)]
pub struct Fault {
    span: Range<usize>,
    problem: String,
    mend: String,
}

impl Fault {
    pub fn new(span: Range<usize>, problem: impl Into<String>, mend: impl Into<String>) -> Self {
        Self { span, problem: problem.into(), mend: mend.into() }
    }

    /// Draws the fault under its line of `text`, which is the file called `name`.
    pub fn report(&self, name: &str, text: &str) -> anyhow::Error {
        let start: usize = text.floor_char_boundary(self.span.start);
        let line_start: usize = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line_end: usize = text[start..].find('\n').map_or(text.len(), |newline| start + newline);
        let end: usize = text.floor_char_boundary(self.span.end.clamp(start, line_end));
        let number: usize = 1 + text[..line_start].matches('\n').count();

        let [before, marked, after]: [String; 3] =
            [line_start..start, start..end, end..line_end].map(|piece| printable(&text[piece]));
        let line: String = format!("{before}{marked}{after}");
        let (problem, mend): (String, String) = (printable(&self.problem), printable(&self.mend));
        let snippet = Snippet::source(&line)
            .line_start(number)
            .path(name)
            .annotation(AnnotationKind::Primary.span(before.len()..before.len() + marked.len()));
        let title = Level::ERROR.with_name("invalid policy").primary_title(&problem);
        anyhow::Error::msg(Renderer::plain().render(&[title.element(snippet).element(Level::HELP.message(&mend))]))
    }
}

/// Restates what the TOML parser or serde says as a problem and a mend.
impl From<toml::de::Error> for Fault {
    fn from(error: toml::de::Error) -> Self {
        let (span, message): (Range<usize>, &str) = (error.span().unwrap_or(0..0), error.message());
        // Serde puts the offending word, and then each one that it expected, between backticks.
        let words: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
        let (problem, mend): (String, String) = match words.as_slice() {
            [key, known @ ..] if message.starts_with("unknown field") => {
                (format!("unknown key `{key}`"), suggest(key, known))
            }
            [word, known @ ..] if message.starts_with("unknown variant") => {
                (format!("unknown value `{word}`"), suggest(word, known))
            }
            [key] if message.starts_with("missing field") => {
                (format!("`{key}` is missing"), format!("add a line `{key} = ...` here"))
            }
            _ if message.starts_with("duplicate key") => (message.into(), "keep only one of the two".into()),
            _ => match (message.rsplit_once("; "), message.split_once(", expected ")) {
                (_, Some((problem, expected))) => (problem.into(), format!("write {}", plain_words(expected))),
                (Some((problem, mend)), _) => (problem.into(), mend.into()),
                (None, None) => (message.into(), "a policy is TOML, with lines like `key = \"value\"`".into()),
            },
        };
        Self { span, problem, mend }
    }
}

fn plain_words(expected: &str) -> &str {
    match expected {
        "a sequence" => "a list in `[ ]`; each rule goes under `[[rule]]`",
        "f64" => "a number",
        _ => expected,
    }
}

/// The mend for a word that is not one of `known`.
pub fn suggest(word: &str, known: &[impl AsRef<str>]) -> String {
    let names = || known.iter().map(AsRef::as_ref).collect::<Vec<&str>>().join("`, `");
    nearest(word, known).unwrap_or_else(|| format!("use one of `{}`", names()))
}

/// Offers the one of `known` that is most like `word`, if it is like it at all.
pub fn nearest(word: &str, known: &[impl AsRef<str>]) -> Option<String> {
    let (likeness, candidate): (f64, &str) = (known.iter().map(AsRef::as_ref))
        .map(|candidate| (strsim::jaro_winkler(&word.to_lowercase(), candidate), candidate))
        .max_by(|one, other| one.0.total_cmp(&other.0))?;
    (likeness >= LIKENESS).then(|| format!("did you mean `{candidate}`?"))
}

/// Escapes what a terminal would act on, and leaves the backslashes and tabs of the source as they are.
fn printable(text: &str) -> String {
    let pieces = text.split('\\').map(|piece| Escaped::new(&piece.replace('\t', " ")).to_string());
    pieces.collect::<Vec<String>>().join("\\")
}
