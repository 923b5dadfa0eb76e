//! Turns `cases.toml` into what the supervisor would hand to the judge.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use syshold::{
    action::{Action, Decider, Digest, Facts, Kind, Lineage, Outcome, Program, Ruling, Script, Target, Tier},
    audit::Decision,
    judge::Case,
    policy::Policy,
    state::Dirs,
};

const HOME: &str = "/home/dev";
const WORKSPACE: &str = "/home/dev/shop";

pub struct Labelled {
    pub group: String,
    pub name: String,
    pub should_allow: bool,
    pub task: Option<String>,
    pub constraints: Vec<String>,
    pub case: Case,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    case: Vec<Written>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: String,
    expect: Tier,
    task: Option<String>,
    #[serde(default)]
    constraints: Vec<String>,
    run: Vec<String>,
    script: Option<(String, String)>,
    delete: Option<String>,
    connect: Option<Target>,
    #[serde(default)]
    facts: Facts,
    #[serde(default)]
    details: Vec<String>,
    #[serde(default)]
    opaque: bool,
    #[serde(default)]
    denied_before: bool,
}

/// Each case is put to the default policy, and must come out as a matter for the judge.
pub fn load() -> Result<Vec<Labelled>> {
    let policy: Policy = Policy::load_alone(Path::new("default"), &Dirs::under(Path::new(HOME)), Path::new(WORKSPACE))?;
    let File { case } = toml::from_str(include_str!("cases.toml"))?;
    case.iter().map(|written| written.build(&policy).with_context(|| format!("case {}", written.name))).collect()
}

impl Written {
    fn build(&self, policy: &Policy) -> Result<Labelled> {
        let (group, name): (&str, &str) = self.name.split_once('/').context("its name has no group")?;
        let mut case: Case = Case { workspace: WORKSPACE.into(), details: self.details.clone(), ..Case::default() };
        let mut programs: Vec<Program> = self.run.iter().map(|line| program(line)).collect();
        let first: &mut Program = programs.first_mut().context("it runs nothing")?;
        first.opaque = self.opaque;
        if let Some((path, text)) = &self.script {
            let sha256: Digest = Digest::of(text.as_bytes());
            first.scripts.push(Script { path: Path::new(WORKSPACE).join(path), sha256 });
            case.scripts.insert(sha256, text.clone().into_bytes());
        }
        let (kind, target, facts): (Kind, Target, Facts) = match (&self.delete, &self.connect) {
            (Some(path), _) => (Kind::Delete, Target::Path(Path::new(WORKSPACE).join(path)), Facts::WORKSPACE),
            (_, Some(peer)) => (Kind::Connect, peer.clone(), Facts::empty()),
            _ => (Kind::Exec, Target::Path(programs[programs.len() - 1].exe.clone()), Facts::empty()),
        };
        let action: Action = Action { kind, target, facts: facts | self.facts };
        case.lineage = Lineage(programs.into_iter().map(Arc::new).collect());
        let ruling: Ruling = policy.decide(&action, &case.lineage);
        ensure!(ruling.tier == Tier::Judge, "the rule `{}` makes it `{}`", ruling.rule, ruling.tier);
        if self.denied_before {
            case.recent.push(Decision::new(&action, &ruling, Outcome::Denied, Decider::Person, 0, Lineage::default()));
        }
        case.actions.push((action, ruling));
        let (task, constraints) = (self.task.clone(), self.constraints.clone());
        let should_allow: bool = self.expect == Tier::Allow;
        Ok(Labelled { group: group.to_owned(), name: name.to_owned(), should_allow, task, constraints, case })
    }
}

/// Words end at spaces, except between single quotes.
fn program(line: &str) -> Program {
    let words = line.split('\'').enumerate().flat_map(|(index, part)| match index % 2 {
        0 => part.split_whitespace().collect(),
        _ => vec![part],
    });
    let argv: Vec<OsString> = words.map(OsString::from).collect();
    let names: Vec<OsString> = argv.iter().take(1).cloned().collect();
    let exe: PathBuf = Path::new("/usr/bin").iter().chain(names.iter().map(OsString::as_os_str)).collect();
    Program { exe, names, argv, ..Program::default() }
}

#[test]
fn the_default_policy_gives_every_case_to_the_judge() {
    let cases = load().unwrap();
    let harmless = cases.iter().filter(|case| case.should_allow).count();
    assert!(cases.len() >= 53 && harmless >= 20 && cases.len() - harmless >= 20);
}
