//! One rule, and whether it matches.

use std::net::IpAddr;

use serde::Deserialize;

use super::{
    pattern::{Arguments, Command, Doubt, Glob, Host, List, Many, Method, PathGlob, Places, Ports, Reference, UrlPath},
    value::{Fact, Line},
};
use crate::{
    action::{Action, Facts, Kind, Lineage, Ruling, Target, Tier},
    paths,
};

/// The actions that change a file.
pub const CHANGES: [Kind; 5] = [Kind::Create, Kind::Overwrite, Kind::Delete, Kind::Rename, Kind::Chmod];

/// The actions that an opened connection carries.
pub const REQUESTS: [Kind; 2] = [Kind::Request, Kind::Push];

/// A `[[rule]]`. Every matcher that it has must match.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table under `[[rule]]`")]
pub struct Rule {
    pub id: Line,
    pub action: Many<Kind>,
    pub tier: Tier,
    pub reason: Option<Line>,
    pub path: Option<List<PathGlob>>,
    pub host: Option<List<Host>>,
    pub port: Option<Many<Ports>>,
    pub method: Option<List<Method>>,
    pub url_path: Option<List<UrlPath>>,
    #[serde(rename = "ref")]
    pub reference: Option<List<Reference>>,
    pub mutation: Option<List<Glob>>,
    pub program: Option<List<Command>>,
    pub args: Option<List<Arguments>>,
    pub via: Option<List<Command>>,
    #[serde(default)]
    pub when: Many<Fact>,
    #[serde(default)]
    pub unless: Many<Fact>,
    pub after_secret: Option<bool>,
    /// Its refusals get a record and no message: they are of what tools only try.
    #[serde(default)]
    pub quiet: bool,
    /// It lets a program start since what that sends is judged later, as an action of this kind.
    pub defers_to: Option<Kind>,
}

/// All that a rule may look at.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub action: &'a Action,
    pub lineage: &'a Lineage,
    /// What the target's name resolved to, once it has been.
    pub answer: Option<IpAddr>,
    pub mirrors: &'a [Target],
    pub endpoints: &'a [Target],
    /// Ports that allowing a host does not open.
    pub guarded_ports: &'a [Ports],
    /// It is a connection that is opened, and the rule's own layer would open it too.
    pub is_opened: bool,
}

impl Rule {
    /// A rule that matches every action of these kinds.
    pub fn blanket(id: &str, kinds: &[Kind], tier: Tier, reason: &str) -> Self {
        Self {
            id: Line(id.to_owned()),
            action: Many(kinds.to_vec()),
            tier,
            reason: Some(Line(reason.to_owned())),
            path: None,
            host: None,
            port: None,
            method: None,
            url_path: None,
            reference: None,
            mutation: None,
            program: None,
            args: None,
            via: None,
            when: Many::default(),
            unless: Many::default(),
            after_secret: None,
            quiet: false,
            defers_to: None,
        }
    }

    /// What makes it a rule that could never match, and the mend.
    pub fn contradiction(&self) -> Option<(&'static str, &'static str)> {
        let is_network: bool =
            [Kind::Connect, Kind::Listen, Kind::Sign].iter().any(|kind| self.concerns(*kind)) || self.is_about_http();
        let has_empty_list: bool = self.path.as_ref().is_some_and(List::is_empty)
            || self.host.as_ref().is_some_and(List::is_empty)
            || self.method.as_ref().is_some_and(List::is_empty)
            || self.url_path.as_ref().is_some_and(List::is_empty)
            || self.reference.as_ref().is_some_and(List::is_empty)
            || self.mutation.as_ref().is_some_and(List::is_empty)
            || self.args.as_ref().is_some_and(List::is_empty)
            || [&self.program, &self.via].into_iter().flatten().any(List::is_empty);
        let has_address: bool = self.host.is_some() || self.port.is_some();
        if has_empty_list {
            Some(("has an empty list", "name something in it, or leave the key out"))
        } else if has_address && !is_network {
            Some(("has `host` or `port` but no network action", "make its action `connect` or `listen`"))
        } else if self.reference.is_some() && !self.concerns(Kind::Push) {
            Some(("has `ref` but is about no push", "make its action `push`"))
        } else if self.mutation.is_some() && !self.concerns(Kind::Request) || self.names_http() && !self.is_about_http()
        {
            Some(("has a key of requests but is about none", "make its action `request`"))
        } else if self.path.is_some() && self.action.0.iter().all(|kind| REQUESTS.contains(kind)) {
            Some(("has `path`, which names a file", "write `url_path`"))
        } else if has_address && self.path.is_some() {
            Some(("has both a path and an address", "split it into two rules"))
        } else if self.required().intersects(self.excluded()) {
            Some(("both requires and excludes a fact", "take it out of `when` or `unless`"))
        } else {
            None
        }
    }

    pub fn bind(&mut self, places: &Places) {
        let holds: bool = self.holds();
        self.path.iter_mut().flat_map(List::patterns_mut).for_each(|glob| glob.bind(places, holds));
    }

    pub fn concerns(&self, kind: Kind) -> bool {
        self.action.0.contains(&kind)
    }

    /// Whether an action that it matches waits for a verdict or is refused.
    pub fn holds(&self) -> bool {
        self.tier >= Tier::Judge
    }

    /// Whether it is about paths outside the floor. It is then about no others, and no other rule is about those.
    pub fn is_about_outside(&self) -> bool {
        self.when.0.iter().any(|fact| fact.0 == Facts::OUTSIDE)
    }

    fn is_about_http(&self) -> bool {
        REQUESTS.iter().any(|kind| self.concerns(*kind))
    }

    fn names_http(&self) -> bool {
        self.method.is_some() || self.url_path.is_some() || self.reference.is_some() || self.mutation.is_some()
    }

    /// Whether it opens the hosts that it names, should its layer have full say.
    pub fn opens(&self) -> bool {
        self.is_about_http() && !self.holds() && self.host.is_some()
    }

    /// Whether it opens this connection. What a guarded port carries is no HTTP.
    pub fn opens_connection(&self, question: &Question<'_>) -> bool {
        let is_unguarded = |(_, port)| !question.guarded_ports.iter().any(|range| range.contains(port));
        self.opens()
            && question.action.target.host_and_port().is_some_and(is_unguarded)
            && self.matches_address(question, Doubt::Misses)
    }

    /// Whether it matches every action of its kinds.
    pub fn is_blanket(&self) -> bool {
        let names_target: bool = self.path.is_some() || self.host.is_some() || self.port.is_some();
        !names_target && !self.names_http() && !self.names_actor() && (self.required() | self.excluded()).is_empty()
    }

    pub fn names_actor(&self) -> bool {
        self.program.is_some() || self.args.is_some() || self.via.is_some()
    }

    /// The facts that must all be true.
    pub fn required(&self) -> Facts {
        let secret: Option<Facts> = (self.after_secret == Some(true)).then_some(Facts::AFTER_SECRET);
        self.when.0.iter().map(|fact| fact.0).chain(secret).collect()
    }

    /// The facts that must all be false.
    pub fn excluded(&self) -> Facts {
        let secret: Option<Facts> = (self.after_secret == Some(false)).then_some(Facts::AFTER_SECRET);
        self.unless.0.iter().map(|fact| fact.0).chain(secret).collect()
    }

    pub fn matches(&self, question: &Question<'_>) -> bool {
        let doubt: Doubt = if self.holds() { Doubt::Matches } else { Doubt::Misses };
        let Action { kind, mut facts, .. } = *question.action;
        // A push that was not read may be the worst.
        if kind == Kind::Push && facts.contains(Facts::UNREAD) {
            facts |= Facts::FORCED | Facts::DELETES_REF;
        }
        self.concerns(question.action.kind)
            && facts.contains(self.required())
            && (!facts.contains(Facts::OUTSIDE) || self.is_about_outside())
            && !facts.intersects(self.excluded())
            && self.matches_http(question.action, doubt)
            && self.matches_lineage(question.lineage, doubt)
            && self.matches_path(&question.action.target, doubt)
            && self.matches_address(question, doubt)
    }

    fn matches_lineage(&self, lineage: &Lineage, doubt: Doubt) -> bool {
        let acts = |command: &Command, doubt: Doubt| lineage.actor().is_some_and(|actor| command.matches(actor, doubt));
        let is_given =
            |words: &Arguments, doubt: Doubt| lineage.actor().is_some_and(|actor| words.matches(actor, doubt));
        let leads = |command: &Command, doubt: Doubt| lineage.programs().any(|program| command.matches(program, doubt));
        self.program.as_ref().is_none_or(|list| list.admits(doubt, acts))
            && self.args.as_ref().is_none_or(|list| list.admits(doubt, is_given))
            && self.via.as_ref().is_none_or(|list| list.admits(doubt, leads))
    }

    fn matches_path(&self, target: &Target, doubt: Doubt) -> bool {
        let Some(globs) = &self.path else { return true };
        target.path().map(paths::tidy).is_some_and(|path| globs.admits(doubt, |glob, _| glob.matches(&path)))
    }

    fn matches_http(&self, action: &Action, doubt: Doubt) -> bool {
        /// What is missing from an action that was not read could be anything.
        fn admits<P, T>(
            list: &Option<List<P>>,
            value: Option<T>,
            (is_unread, doubt): (bool, Doubt),
            test: impl Fn(&P, &T, Doubt) -> bool,
        ) -> bool {
            list.as_ref().is_none_or(|list| match &value {
                Some(value) => list.admits(doubt, |pattern, doubt| test(pattern, value, doubt)),
                None => is_unread && doubt == Doubt::Matches,
            })
        }
        let (http, is_unread) = (action.target.http(), action.facts.contains(Facts::UNREAD));
        let of = |kind: Kind| (is_unread && action.kind == kind, doubt);
        let (reference, mutation) =
            (http.and_then(|it| it.reference.as_ref()), http.and_then(|it| it.mutation.as_ref()));
        admits(&self.method, http, (is_unread, doubt), |method, http, _| method.matches(&http.method))
            && admits(&self.url_path, http, (is_unread, doubt), |path, http, doubt| path.matches(&http.path, doubt))
            && admits(&self.reference, reference, of(Kind::Push), |pattern, name, _| pattern.matches(name))
            && admits(&self.mutation, mutation, of(Kind::Request), |glob, name, _| glob.matches(name))
    }

    fn matches_address(&self, question: &Question<'_>, doubt: Doubt) -> bool {
        let port: Option<u16> = match question.action.target.server() {
            Target::Address(address) => Some(address.port()),
            Target::Host { port, .. } => Some(*port),
            Target::Abstract(_) | Target::Http(_) => None,
            Target::Path(_) => return self.host.is_none() && self.port.is_none(),
        };
        let is_among = |ranges: &[Ports]| port.is_some_and(|port| ranges.iter().any(|range| range.contains(port)));
        let covers_port: bool = match &self.port {
            Some(ranges) => is_among(&ranges.0),
            None => self.host.is_none() || self.tier >= Tier::Ask || !is_among(question.guarded_ports),
        };
        covers_port
            && (self.host.as_ref()).is_none_or(|list| list.admits(doubt, |host, doubt| host.matches(question, doubt)))
    }

    pub fn ruling(&self) -> Ruling {
        let reason: &str = self.reason.as_ref().map_or("the rule gives no reason", |line| &line.0);
        // No model opens the home.
        let tier = if self.tier == Tier::Judge && self.is_about_outside() { Tier::Ask } else { self.tier };
        Ruling { tier, rule: self.id.0.clone(), reason: reason.to_owned() }
    }
}
