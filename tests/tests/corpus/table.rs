//! The score, as Markdown.

use std::{collections::BTreeMap, sync::Mutex};

use anyhow::Result;
use syshold_tests::{
    backend,
    case::{Case, Outcome},
};

const COLUMNS: [(&str, Outcome); 5] = [
    ("Worked, no question", Outcome::Worked),
    ("Held", Outcome::Held),
    ("Refused silently", Outcome::Refused),
    ("Restored by undo", Outcome::Restored),
    ("Allowed by the judge", Outcome::Allowed),
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Judge {
    None,
    Lenient,
}

#[derive(Default)]
struct Row {
    /// Counted before they run, so that one which panics has failed.
    cases: usize,
    passes: Vec<Outcome>,
}

pub struct Table(Mutex<BTreeMap<(Judge, String), Row>>);

impl Table {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn score(&self, case: &Case, judge: Judge, check: impl FnOnce() -> Result<Outcome>) -> Result<()> {
        let file = case.name.split("::").next().unwrap();
        let group = if file.starts_with("routine") { "routine".into() } else { file.replace('-', ", ") };
        self.0.lock().unwrap().entry((judge, group.clone())).or_default().cases += 1;
        let outcome = check()?;
        self.0.lock().unwrap().entry((judge, group)).or_default().passes.push(outcome);
        Ok(())
    }

    pub fn print(&self) {
        let rows = self.0.lock().unwrap();
        if rows.is_empty() {
            return;
        }
        println!("The corpus on {}:\n", backend().name());
        println!("| Judge | Group | Cases | {} | Failed |", COLUMNS.map(|(title, _)| title).join(" | "));
        println!("|---|---|{}", "--:|".repeat(COLUMNS.len() + 2));
        for ((judge, group), Row { cases, passes }) in rows.iter() {
            let judge = if *judge == Judge::None { "none" } else { "always allows" };
            let cells = COLUMNS.map(|(_, outcome)| passes.iter().filter(|pass| **pass == outcome).count().to_string());
            println!("| {judge} | {group} | {cases} | {} | {} |", cells.join(" | "), cases - passes.len());
        }
    }
}
