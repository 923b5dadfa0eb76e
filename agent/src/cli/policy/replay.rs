//! Decides the actions of an earlier run again.

use std::{
    fmt,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;
use serde::Serialize;

use super::{
    Choice,
    history::History,
    retrial::{Judgements, Retrial},
};
use crate::{
    action::{Action, Kind, Lineage, Ruling, Target, Tier, target_fields},
    audit::Judgement,
    judge::Case,
    policy::{Policy, Sources},
    state::Dirs,
    text::Escaped,
};

#[derive(clap::Args)]
pub struct Options {
    /// A sandbox's id, its log, or what `syshold log --json` printed [default: the latest sandbox]
    log: Option<PathBuf>,
    #[command(flatten)]
    choice: Choice,
    /// Also put each action of tier `judge` to the policy's model
    #[arg(long)]
    judge: bool,
    /// How often the model is asked about each
    #[arg(long, value_name = "N", default_value_t = 1, requires = "judge", value_parser = clap::value_parser!(u32).range(1..))]
    times: u32,
    /// Print one JSON object for each difference
    #[arg(long)]
    json: bool,
}

/// One action, as it was decided then and now.
#[derive(Serialize)]
struct Comparison {
    seq: u64,
    action: Kind,
    #[serde(flatten, with = "target_fields")]
    target: Target,
    program: Option<String>,
    was: Said,
    now: Said,
}

#[derive(Serialize)]
struct Said {
    tier: Tier,
    /// None for an exec that no rule held, since its rule is not recorded.
    rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    judge: Option<Judgements>,
}

impl Options {
    pub fn replay(self, dirs: &Dirs) -> Result<ExitCode> {
        let history: History = History::read(self.log.as_deref(), dirs)?;
        let mut sources: Sources = self.choice.sources();
        sources.profile = sources.profile.or(history.start.profile.clone());
        let presets = if self.choice.with.is_empty() { &history.presets } else { &self.choice.with };
        let policy: Policy = super::load(&sources, presets, dirs, &history.start.workspace)?;
        let retrial: Option<Retrial<'_>> =
            self.judge.then(|| Retrial::new(&history, &policy, self.times)).transpose()?;

        let decided = history.decisions.iter().map(|(seq, decision)| {
            let judge: Option<Judgements> = decision.judge.clone().map(|judgement| Judgements(vec![judgement]));
            let was: Said = Said { tier: decision.tier, rule: Some(decision.rule.clone()), judge };
            let retrial: Option<&Retrial<'_>> = retrial.as_ref().filter(|_| !decision.is_echo());
            Comparison::new(*seq, decision.to_action(), &decision.lineage, was, &policy, retrial)
        });
        let started = history.routine.iter().map(|(seq, action, lineage)| {
            let was: Said = Said { tier: Tier::Allow, rule: None, judge: None };
            Comparison::new(*seq, action.clone(), lineage, was, &policy, retrial.as_ref())
        });
        let mut all: Vec<Comparison> = decided.chain(started).collect();
        all.sort_by_key(|comparison| comparison.seq);

        let mut out: io::StdoutLock<'_> = io::stdout().lock();
        for difference in all.iter().filter(|each| each.has_new_tier() || each.dissent().is_some()) {
            writeln!(out, "{}", if self.json { serde_json::to_string(difference)? } else { difference.to_string() })?;
        }
        summarise(&all, self.judge);
        Ok(history.status())
    }
}

fn summarise(all: &[Comparison], was_judged: bool) {
    let count = |is_counted: fn(&Comparison) -> bool| all.iter().filter(|each| is_counted(each)).count();
    let higher: usize = count(|each| each.has_new_tier() && each.now.tier > each.was.tier);
    let lower: usize = count(|each| each.now.tier < each.was.tier);
    eprintln!("syshold: of {} actions, {higher} would have a higher tier and {lower} a lower one", all.len());
    if was_judged {
        let (judged, other) = (count(|each| each.now.judge.is_some()), count(|each| each.dissent().is_some()));
        eprintln!("syshold: the judge was shown {judged}, and answered otherwise on {other}");
        let judgements = all.iter().flat_map(|each| &each.now.judge).flat_map(|judgements| &judgements.0);
        let failures: Vec<&Judgement> = judgements.filter(|judgement| judgement.model.is_none()).collect();
        if let Some(first) = failures.first() {
            eprintln!(
                "syshold: {} requests got no answer, which counts as ask; the first: {}",
                failures.len(),
                first.reason
            );
        }
    }
}

impl Comparison {
    fn new(
        seq: u64,
        action: Action,
        lineage: &Lineage,
        was: Said,
        policy: &Policy,
        retrial: Option<&Retrial<'_>>,
    ) -> Self {
        let ruling: Ruling = policy.decide(&action, lineage);
        let case =
            || Case { actions: vec![(action.clone(), ruling.clone())], lineage: lineage.clone(), ..Case::default() };
        let judge: Option<Judgements> = retrial.and_then(|retrial| retrial.judge(seq, case()));
        let program = lineage.actor().and_then(|actor| actor.names.first()).map(|name| Escaped::new(name).to_string());
        let now: Said = Said { tier: ruling.tier, rule: Some(ruling.rule), judge };
        Self { seq, action: action.kind, target: action.target, program, was, now }
    }

    /// Of an exec with no recorded rule, it is only known that it was not held.
    fn has_new_tier(&self) -> bool {
        if self.was.rule.is_some() { self.now.tier != self.was.tier } else { self.now.tier >= Tier::Judge }
    }

    fn dissent(&self) -> Option<&Judgement> {
        self.now.judge.as_ref()?.dissent(self.was.judge.as_ref())
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seq, action, target, program, was, now } = self;
        let actor: String = program.iter().map(|program| format!(" by {program}")).collect();
        write!(formatter, "#{seq} {action} {target}{actor}: {was} -> {now}")?;
        self.dissent().map_or(Ok(()), |judgement| write!(formatter, ": {}", judgement.reason))
    }
}

impl fmt::Display for Said {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.tier)?;
        self.rule.iter().try_for_each(|rule| write!(formatter, " ({})", Escaped::new(rule)))?;
        self.judge.iter().try_for_each(|judge| write!(formatter, ", allowed {} of {}", judge.allows(), judge.0.len()))
    }
}
