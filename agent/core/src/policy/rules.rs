//! Deciding: the last matching rule of each layer, and the highest tier among those. Nothing here does I/O.

use std::net::IpAddr;

use clap::ValueEnum;

use super::{
    Credential,
    merge::MAIN,
    pattern::{Many, Ports},
    rule::{Question, Rule},
    value::Fact,
};
use crate::action::{Action, Facts, Kind, Lineage, Ruling, Target, Tier};

/// A rule, and where it is written.
#[derive(Debug)]
pub struct Placed {
    pub rule: Rule,
    /// A file and a line, or an option.
    pub place: String,
}

/// Rules that are decided together.
#[derive(Debug)]
pub struct Layer {
    pub name: &'static str,
    pub rules: Vec<Placed>,
}

impl Layer {
    pub fn rules(&self) -> impl DoubleEndedIterator<Item = &Rule> + Clone {
        self.rules.iter().map(|placed| &placed.rule)
    }

    fn opens(&self, question: &Question<'_>) -> bool {
        self.rules().any(|rule| rule.opens_connection(question))
    }

    /// A layer that only tightens is not loosened by a host that another has opened.
    fn put<'a>(&self, question: Question<'a>) -> Question<'a> {
        Question { is_opened: question.is_opened && (self.name == MAIN || self.opens(&question)), ..question }
    }
}

#[derive(Debug, Default)]
pub struct Rules {
    /// The first layer matches every action. The others can only raise what it says.
    pub layers: Vec<Layer>,
    pub mirrors: Vec<Target>,
    pub endpoints: Vec<Target>,
    pub guarded_ports: Vec<Ports>,
    pub credentials: Vec<Credential>,
}

/// A rule that matches an action.
#[derive(Debug)]
pub struct Match<'a> {
    pub layer: &'static str,
    pub place: &'a str,
    pub ruling: Ruling,
}

/// What lies under the first layer, so that an action that a policy forgot never passes silently.
pub fn unmatched() -> Rule {
    Rule::blanket("unmatched", Kind::value_variants(), Tier::Ask, "no rule of the policy matches this action")
}

/// The same for a path outside the floor.
pub fn unmatched_outside() -> Rule {
    let reason = "the sandbox is not granted this path, and no rule lets a person grant it";
    let rule = Rule::blanket("outside-unmatched", Kind::value_variants(), Tier::Deny, reason);
    Rule { when: Many(vec![Fact(Facts::OUTSIDE)]), ..rule }
}

impl Rules {
    pub fn decide(&self, action: &Action, answer: Option<IpAddr>, lineage: &Lineage) -> Ruling {
        let ruling = self.decisive(action, answer, lineage).map_or_else(|| unmatched().ruling(), Rule::ruling);
        // No model answers for what it cannot be shown.
        let is_blind = ruling.tier == Tier::Judge && action.facts.contains(Facts::UNREAD);
        if is_blind { Ruling { tier: Tier::Ask, ..ruling } } else { ruling }
    }

    pub fn opens(&self, connect: &Action) -> bool {
        self.question(connect, None, &Lineage::default()).is_opened
    }

    pub fn decisive(&self, action: &Action, answer: Option<IpAddr>, lineage: &Lineage) -> Option<&Rule> {
        let question: Question<'_> = self.question(action, answer, lineage);
        let last_matches = self.layers.iter().filter_map(|layer| {
            let question = layer.put(question);
            layer.rules().rfind(|rule| rule.matches(&question))
        });
        // Of equal tiers the earlier layer speaks, so an untrusted file cannot reword a question.
        last_matches.reduce(|best, rule| if rule.tier > best.tier { rule } else { best })
    }

    /// Every rule that matches, in the order in which they are written.
    pub fn matches(&self, action: &Action, lineage: &Lineage) -> Vec<Match<'_>> {
        let question: Question<'_> = self.question(action, None, lineage);
        let placed = self.layers.iter().flat_map(|layer| layer.rules.iter().map(move |placed| (layer, placed)));
        placed
            .filter(|(layer, placed)| placed.rule.matches(&layer.put(question)))
            .map(|(layer, placed)| Match { layer: layer.name, place: &placed.place, ruling: placed.rule.ruling() })
            .collect()
    }

    /// The rules that could hold an action of this kind inside the floor.
    pub fn holding(&self, kind: Kind) -> impl Iterator<Item = &Rule> {
        self.holding_any([kind])
    }

    /// The same for several kinds, each rule once. A blanket rule overrides those before it, so the last come first.
    pub fn holding_any<const N: usize>(&self, kinds: [Kind; N]) -> impl Iterator<Item = &Rule> {
        self.layers.iter().flat_map(move |layer| {
            let mut live = kinds.map(Some);
            layer.rules().rev().filter(move |rule| {
                let is_live = live.iter().flatten().any(|kind| rule.concerns(*kind));
                if is_live && rule.is_blanket() {
                    live = live.map(|kind| kind.filter(|kind| !rule.concerns(*kind)));
                }
                is_live && rule.holds() && !rule.is_about_outside()
            })
        })
    }

    pub fn question<'a>(&'a self, action: &'a Action, answer: Option<IpAddr>, lineage: &'a Lineage) -> Question<'a> {
        let question = Question {
            action,
            lineage,
            answer,
            mirrors: &self.mirrors,
            endpoints: &self.endpoints,
            guarded_ports: &self.guarded_ports,
            is_opened: false,
        };
        // An address range opens addresses, and no name that leads there.
        let may_open = action.kind == Kind::Connect && !action.facts.contains(Facts::PROXY);
        let mut openers = self.layers[0].rules().chain(self.credentials.iter().map(|credential| &credential.hosts));
        let is_opened = may_open && openers.any(|rule| rule.opens_connection(&Question { answer: None, ..question }));
        Question { is_opened, ..question }
    }
}
