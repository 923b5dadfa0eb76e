//! An answer that becomes a rule in the user's own policy.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{
    Ntfy, Policy,
    document::{Document, VERSION},
    learn,
    merge::MAIN,
    rule::Rule,
    rules::{Layer, Placed, Rules},
    source::Origin,
};
use crate::{
    action::{Action, Decision, Digest, Lineage, Tier},
    state::{self, Dirs},
    text::Escaped,
};

/// Rules as they would be written, and the file that they would go to.
#[derive(Clone, Debug)]
pub struct Draft {
    /// Safe to print.
    pub text: String,
    pub file: PathBuf,
    rules: Vec<Rule>,
}

impl Policy {
    /// The narrowest rules that allow these actions. `unit` is the place that a yes to an outside action opens, with
    /// whether that is for writing. The error
    /// says why no rule in the user's policy would do.
    pub fn draft(&self, questions: &[Decision], unit: Option<(&Path, bool)>, dirs: &Dirs) -> Result<Draft, String> {
        let file = users_file(dirs);
        let mut text = String::new();
        for question in questions {
            self.check_last_word(&question.to_action(), &question.lineage, &file)?;
            let name = |body: &str| format!("answer-{:.8}", Digest::of(body.as_bytes()));
            text += &learn::rule_for(question, unit, &self.places.home, name)?;
        }
        let document = Document::parse(&format!("version = {VERSION}\n{text}")).map_err(|_| "no rule can name it")?;
        let mut rules: Vec<Rule> = document.rule.into_iter().map(|rule| rule.into_inner()).collect();
        rules.iter_mut().for_each(|rule| rule.bind(&self.places));
        let draft = Draft { text, file, rules };
        let is_kept = questions.iter().all(|question| draft.allows(&question.to_action(), &question.lineage));
        if is_kept { Ok(draft) } else { Err("no rule can name it exactly".into()) }
    }

    /// A rule at the end of the user's file loses to a later file, and to the layers that are decided on their own.
    fn check_last_word(&self, action: &Action, lineage: &Lineage, file: &Path) -> Result<(), String> {
        let users = format!("{}:", Origin::File(file.to_owned()));
        let matches = self.matches(action, lineage);
        let is_overridden = |layer: &str, place: &str| {
            layer == MAIN && (self.earlier_files.iter().chain([&users]).any(|it| place.starts_with(it)))
        };
        let last_of_layers = matches.chunk_by(|one, next| one.layer == next.layer).filter_map(<[_]>::last);
        let mut holding = last_of_layers.filter(|found| found.ruling.tier >= Tier::Judge);
        match holding.find(|found| !is_overridden(found.layer, found.place)) {
            Some(found) => Err(format!("the rule at {} would still hold it", found.place)),
            None => Ok(()),
        }
    }
}

fn users_file(dirs: &Dirs) -> PathBuf {
    let named = dirs.config.join("policy.toml");
    named.canonicalize().unwrap_or(named)
}

impl Draft {
    pub fn of_ntfy(Ntfy { server, topic, .. }: &Ntfy, dirs: &Dirs) -> Self {
        let text = format!("\n[ntfy]\nserver = \"{server}\"\ntopic = \"{topic}\"\n");
        Self { text, file: users_file(dirs), rules: Vec::new() }
    }

    pub fn allows(&self, action: &Action, lineage: &Lineage) -> bool {
        let rules = self.rules.iter().map(|rule| Placed { rule: rule.clone(), place: String::new() }).collect();
        let layers = vec![Layer { name: MAIN, rules }];
        let rules = Rules { layers, ..Rules::default() };
        rules.decisive(action, None, lineage).is_some()
    }

    /// Adds it to the end of the file, and changes nothing that is there.
    pub fn append(&self) -> Result<()> {
        let write = || -> Result<()> {
            state::create_private(self.file.parent().unwrap_or(&self.file))?;
            let mut file = File::options().append(true).create(true).open(&self.file)?;
            file.lock()?;
            let before = fs::read_to_string(&self.file)?;
            let clean = before.trim_start_matches('\u{feff}').replace("\r\n", "\n");
            if clean.contains(&self.text) {
                return Ok(());
            }
            let start = match clean.as_bytes().last() {
                None => format!("version = {VERSION}\n"),
                Some(b'\n') => String::new(),
                Some(_) => "\n".into(),
            };
            let addition = start + &self.text;
            let whole = clean + &addition;
            Document::parse(&whole).map_err(|fault| fault.report(&Escaped::new(&self.file).to_string(), &whole))?;
            let addition = if before.contains("\r\n") { addition.replace('\n', "\r\n") } else { addition };
            let written: io::Result<()> = file.write_all(addition.as_bytes());
            Ok(written.inspect_err(|_| drop(file.set_len(before.len() as u64)))?)
        };
        write().with_context(|| format!("cannot add to {}", Escaped::new(&self.file)))
    }
}
