//! Signs that a program runs code which no load will show. The kernel cannot tell code from data, so these are read
//! from arguments and text, and a script can hide them. Its effects are gated all the same.

use std::os::unix::ffi::OsStrExt;

use crate::call::{Exec, Interpreter};

/// Operands that stand for an open descriptor.
const STREAMS: [&[u8]; 3] = [b"/dev/stdin", b"/dev/fd/", b"/proc/self/fd/"];
/// Options of a shell whose value is the next word.
const SHELL_SETTINGS: [&[u8]; 6] = [b"-o", b"+o", b"-O", b"+O", b"--rcfile", b"--init-file"];
/// The same of Python, node, Perl and Ruby.
const SETTINGS: [&[u8]; 6] = [b"-W", b"-X", b"-I", b"-r", b"--require", b"--input-type"];

/// Whether an interpreter reads its program from a stream, or is given one that evaluates what it computes.
pub fn is_started_blind(exec: &Exec, interpreter: &Interpreter) -> bool {
    if exec.interpreter.is_some() {
        return false;
    }
    let words: Vec<&[u8]> = exec.argv.iter().skip(1).map(|word| word.as_bytes()).collect();
    if exec.path.as_os_str().as_bytes().ends_with(b"make") {
        return words.contains(&&b"-f-"[..]) || words.windows(2).any(|pair| pair[0] == b"-f" && is_stream(pair[1]));
    }
    let is_shell: bool = interpreter.opens_only_code;
    let is_python: bool = interpreter.name.matches("python".as_ref());
    let settings: &[&[u8]] = if is_shell { &SHELL_SETTINGS } else { &SETTINGS };
    let inline: &[u8] = if is_shell || is_python { b"c" } else { b"ceEp" };
    let mut is_inline: bool = false;
    let mut rest = words.into_iter();
    while let Some(word) = rest.next() {
        match word {
            b"--version" | b"--help" | b"--test" => return false,
            b"--eval" | b"--print" => is_inline = true,
            // To Python, `-I` takes no value.
            _ if settings.contains(&word) && !(is_python && word == b"-I") => drop(rest.next()),
            [b'-', b'-', ..] => {}
            // The rest of such a word is a value, and no further options.
            [b'-', b'W' | b'X' | b'M' | b'r', _, ..] if !is_shell => {}
            [b'-' | b'+', letters @ ..] if !letters.is_empty() => {
                is_inline |= letters.iter().any(|letter| inline.contains(letter));
                if is_shell && !is_inline && letters.contains(&b's') {
                    return true;
                }
                // As in `-euo pipefail`.
                if is_shell && letters.ends_with(b"o") {
                    rest.next();
                }
                // As in `-mpytest`.
                if is_python && letters.starts_with(b"m") {
                    return false;
                }
            }
            code if is_inline => {
                return exec.argv_cut || if is_shell { shell_evaluates(code) } else { evaluates(code) };
            }
            operand => return is_stream(operand),
        }
    }
    !is_inline || exec.argv_cut
}

fn is_stream(operand: &[u8]) -> bool {
    operand == b"-" || STREAMS.iter().any(|stream| operand.starts_with(stream))
}

/// Whether shell code has an `eval` of something expanded, or sources a stream. `eval 'text'` hides nothing.
pub fn shell_evaluates(code: &[u8]) -> bool {
    let code = String::from_utf8_lossy(code);
    let mut lines = code.lines().filter(|line| !line.trim_start().starts_with('#'));
    lines.any(|line| {
        let mut sourced = arguments_of("source ", line).chain(arguments_of(". ", line));
        arguments_of("eval ", line).any(expands)
            || sourced.any(|rest| rest.starts_with("<(") || is_stream(rest.as_bytes()))
    })
}

/// What follows each place where `command` starts a command.
fn arguments_of<'a>(command: &'a str, line: &'a str) -> impl Iterator<Item = &'a str> {
    line.match_indices(command).filter_map(move |(at, _)| {
        let before: &str = line[..at].trim_end();
        let starts: bool = before.is_empty()
            || (before.ends_with([';', '&', '|', '(', ')', '{', '!']) && !before.ends_with("$("))
            || ["if", "then", "else", "do", "builtin", "command"].iter().any(|word| before.ends_with(word));
        starts.then(|| line[at + command.len()..].trim_start())
    })
}

/// Whether the first command has a `$` or a backtick outside single quotes.
fn expands(arguments: &str) -> bool {
    let mut quote: Option<char> = None;
    for character in arguments.chars() {
        match (quote, character) {
            (None, '\'' | '"') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            (None | Some('"'), '$' | '`') => return true,
            (None, ';' | '&' | '|') => return false,
            _ => {}
        }
    }
    false
}

/// Whether Python, JavaScript, Perl or Ruby calls `eval` or `exec` as a function, and not as a method.
pub fn evaluates(code: &[u8]) -> bool {
    let code = String::from_utf8_lossy(code);
    let is_part = |character: char| character.is_alphanumeric() || matches!(character, '_' | '.');
    let calls = ["eval(", "exec(", "eval $", "eval <", "eval `", "new Function("];
    calls.iter().any(|call| code.match_indices(call).any(|(at, _)| !code[..at].ends_with(is_part)))
}
