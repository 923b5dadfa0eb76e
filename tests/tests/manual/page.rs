//! Does what a page says.
//!
//! A `toml` block is written to the file that its first line names. In a `console` block, a line that starts with `$` is a
//! command, and the others must each start a line on the screen. `…` stands for any text, as do
//! ids and times. What follows a question is typed, and so is `^C`. A command must succeed, unless it shows a denial.

use std::process::Child;

use regex_lite::Regex;
use syshold_tests::{
    World,
    terminal::{Terminal, status},
    wait_until,
};

const QUESTIONS: [&str; 2] = ["[y/N] ", "Allow? "];
const HOLD: &str = "c25caaf1";
const VARYING: &str = r"…|c25caaf1|\d{8}-\d{6}-\d{6}|\d\d:\d\d:\d\d";

pub struct Page<'a>(pub &'a str);

impl Page<'_> {
    pub fn follow(&self, world: &World) {
        let blocks = Vec::from_iter(self.0.split("```").skip(1).step_by(2));
        assert!(!blocks.is_empty(), "nothing to run in {}", self.0);
        for block in blocks {
            if let Some(toml) = block.strip_prefix("toml\n# ") {
                world.write(toml.lines().next().unwrap().replace('~', ".."), toml.split_once('\n').unwrap().1);
                continue;
            }
            let session = block.strip_prefix("console\n$ ").unwrap_or_else(|| panic!("no test would run {block}"));
            session.split("\n$ ").for_each(|command| run(world, command));
        }
    }
}

fn run(world: &World, text: &str) {
    let text = text.replace("/home/dev/shop", world.workspace().to_str().unwrap());
    let text = text.replace("/home/dev", world.home().to_str().unwrap());
    let (command, shown) = text.split_once('\n').unwrap_or((&text, ""));
    if let Some(command) = command.strip_suffix(" &") {
        world.start(world.shell(command));
        world.hold("");
        return;
    }
    let id = command.contains(HOLD).then(|| world.hold("")["id"].as_str().unwrap().to_owned());
    let mut shell = world.command("bash");
    shell.args(["-o", "pipefail", "-c", &command.replace(HOLD, &id.unwrap_or_default())]);
    let terminal = Terminal::with_size(world, 200, 200);
    let mut child = terminal.start(world, &shell);

    let mut expected = Vec::new();
    for line in shown.lines().filter(|line| !line.is_empty()) {
        let question = QUESTIONS.iter().find_map(|question| Some(line.find(question)? + question.len()));
        if let Some((asked, answer)) = question.map(|end| line.split_at(end)) {
            expected.push(asked.trim_end());
            await_lines(&terminal, &mut child, &std::mem::take(&mut expected));
            let asked = terminal.text();
            terminal.press(&format!("{answer}\r"));
            wait_until("the answer to show", || terminal.text() != asked);
        } else if line == "^C" {
            await_lines(&terminal, &mut child, &expected);
            terminal.press("\x03");
        } else {
            expected.push(line);
        }
    }
    await_lines(&terminal, &mut child, &expected);
    let status = status(child);
    let may_fail = shown.contains("syshold: denied") || shown.contains("^C");
    assert!(status == Some(0) || may_fail, "`{command}` ended with {status:?}:\n{}", terminal.text());
}

fn await_lines(terminal: &Terminal, child: &mut Child, lines: &[&str]) {
    let varying = Regex::new(VARYING).unwrap();
    let pattern = |line: &&str| Vec::from_iter(varying.split(line).map(regex_lite::escape)).join(".*");
    let patterns = Vec::from_iter(lines.iter().map(|line| Regex::new(&format!("(?m)^{}", pattern(line))).unwrap()));
    wait_until(&format!("{lines:#?}"), || {
        let has_ended = child.try_wait().unwrap().is_some();
        if has_ended {
            terminal.drain();
        }
        let screen = terminal.text();
        let is_shown = patterns.iter().all(|pattern| pattern.is_match(&screen));
        let is_stuck = has_ended || screen.ends_with("Allow? ");
        assert!(is_shown || !is_stuck, "the screen never showed {lines:#?}:\n{screen}");
        is_shown
    });
}
