//! Makes one policy of the files of every layer.

use std::{borrow::Cow, mem::take};

use super::{
    Ntfy, Policy,
    document::Document,
    layers::Layers,
    mirrors::Mirrors,
    pattern::{List, Many, PathGlob, Places, Ports},
    rule::{CHANGES, Rule},
    rules::{self, Layer, Placed, Rules},
    source::Part,
    value::Fact,
};
use crate::{
    action::{Facts, Kind, Tier},
    text::Escaped,
};

/// The name of the layer that has the user's own policy.
pub const MAIN: &str = "policy";

impl Policy {
    pub(super) fn merge(layers: Layers, places: Places) -> Self {
        let Layers { mut main, mut host, mut untrusted, warnings, earlier_files } = layers;
        let mut first: Layer = layer(MAIN, &mut main, &places);
        let fallbacks = [rules::unmatched(), rules::unmatched_outside()];
        first.rules.splice(0..0, fallbacks.map(|rule| Placed { rule, place: "built in".to_owned() }));
        let mut decided = vec![first, layer("host", &mut host, &places)];
        decided.extend(untrusted.iter_mut().map(|parts| layer("untrusted workspace", parts, &places)));
        decided.push(own_files_layer(main.iter().chain(untrusted.iter().flatten().filter(|part| part.base.is_some()))));
        let mut policy: Self = Self {
            rules: Rules { layers: decided, ..Rules::default() },
            files: Default::default(),
            scripts: Default::default(),
            git_keys: List::default(),
            memory_files: List::default(),
            agent_arguments: Vec::new(),
            environment: Default::default(),
            settings: Default::default(),
            budget: Default::default(),
            key_agents: Default::default(),
            ntfy: None,
            places,
            warnings,
            earlier_files,
        };
        main.iter().for_each(|part| policy.check_write_roots(part));
        main.iter_mut().for_each(|part| policy.apply(part));
        host.iter().for_each(|part| policy.settings.constrain(&part.document));
        host.iter_mut().chain(untrusted.iter_mut().flatten()).for_each(|part| policy.tighten(&mut part.document));
        policy.files.follow_git_config(&policy.places);
        policy.follow_login_files();
        policy.files.settle_copies();
        main.iter_mut().flat_map(|part| take(&mut part.document.credential)).for_each(|it| policy.add_credential(it));
        policy.guard_memory();
        policy
    }

    /// A built-in policy lists what a host might have. The user means what they list.
    fn check_write_roots(&mut self, part: &Part) {
        let roots = part.document.files.write.iter().filter(|_| part.source.path().is_some());
        for root in roots.flat_map(|root| root.expand(&places_of(part, &self.places))).collect::<Vec<_>>() {
            if !root.starts_with(&self.places.workspace) && !root.exists() {
                self.warnings.push(format!(
                    "{} does not exist, so `files.write` cannot grant it; make it, or list it under `files.caches`",
                    Escaped::new(&root)
                ));
            }
        }
    }

    fn apply(&mut self, part: &mut Part) {
        let (places, is_built_in) = (places_of(part, &self.places), part.source.path().is_none());
        if let Some(ntfy) = part.document.ntfy.take() {
            self.ntfy = Some(Ntfy { file: part.source.path().map(Into::into), ..ntfy });
        }
        let file = &mut part.document;
        self.settings.apply(file);
        self.budget.apply(file);
        self.key_agents.apply(file, &places);
        self.files.apply(file, is_built_in, &places);
        self.apply_agent(file);
        self.git_keys.append(take(&mut file.git.runs_programs));
        self.scripts.shells.append(take(&mut file.scripts.shells));
        self.scripts.interpreters.append(take(&mut file.scripts.interpreters));
        self.scripts.code.append(take(&mut file.scripts.code));
        self.environment.remove.append(take(&mut file.environment.remove));
        self.environment.keep.append(take(&mut file.environment.keep));
        let defaults = take(&mut file.environment.defaults).into_iter();
        self.environment.defaults.extend(defaults.map(|(name, value)| (name.0.into(), value.0.into())));
        self.rules.guarded_ports.append(&mut file.network.guarded_ports);

        let mut mirrors: Mirrors = Mirrors::default();
        mirrors.add(&file.network.mirror_files, &file.network.mirror_variables, &self.places);
        self.rules.mirrors.extend(mirrors.hosts);
        self.files.add_mirror_files(mirrors.files);
    }

    fn tighten(&mut self, file: &mut Document) {
        self.settings.tighten(file);
        self.budget.tighten(file);
        self.key_agents.tighten(file);
        self.files.close(&file.files.closed, &self.places);
        self.files.secrets.widen(take(&mut file.files.secrets));
        self.files.databases.widen(take(&mut file.files.databases));
        self.environment.forbidden.widen(take(&mut file.environment.remove));
    }

    /// Adds a rule to the user's layer that allows listening on these ports.
    #[must_use]
    pub fn exposing(mut self, ports: &[u16]) -> Self {
        let allow = Rule::blanket("expose", &[Kind::Listen], Tier::Allow, "`--expose` names this port");
        let rules = ports.iter().map(|&port| Rule { port: Some(Many(vec![Ports::only(port)])), ..allow.clone() });
        self.rules.layers[0].rules.extend(rules.map(|rule| Placed { rule, place: "--expose".to_owned() }));
        self
    }

    pub(super) fn deny_network(&mut self) {
        let reason: &str = "`--network none` leaves only the sandbox's own listeners";
        let deny = |kind: Kind| Rule::blanket("network-none", &[kind], Tier::Deny, reason);
        let nearby: Many<Fact> = Many(vec![Fact(Facts::LOOPBACK), Fact(Facts::UNIX)]);
        let rules: [Rule; 2] = [deny(Kind::Connect), Rule { unless: nearby, ..deny(Kind::Listen) }];
        self.rules.layers[0].rules.extend(rules.map(|rule| Placed { rule, place: "--network none".to_owned() }));
    }
}

fn places_of<'a>(part: &Part, places: &'a Places) -> Cow<'a, Places> {
    part.base.clone().map_or(Cow::Borrowed(places), |workspace| Cow::Owned(Places { workspace, ..places.clone() }))
}

/// Takes the rules out of these files.
fn layer(name: &'static str, parts: &mut [Part], places: &Places) -> Layer {
    let mut rules: Vec<Placed> = Vec::new();
    for part in parts {
        let places = &places_of(part, places);
        for (line, written) in part.rule_lines().into_iter().zip(take(&mut part.document.rule)) {
            let mut rule: Rule = written.into_inner();
            rule.bind(places);
            // Only the user can silence a refusal.
            rule.quiet &= name == MAIN;
            rules.push(Placed { rule, place: format!("{}:{line}", part.source.origin) });
        }
    }
    Layer { name, rules }
}

/// Guards the files that the policy was read from, which may lie where the sandbox can write.
fn own_files_layer<'a>(parts: impl Iterator<Item = &'a Part>) -> Layer {
    let paths: List<PathGlob> = List::of(parts.filter_map(|part| part.source.path()).map(PathGlob::exact));
    let reason: &str = "this file is part of the policy, so it decides what the next sandbox may do";
    let rule: Rule = Rule { path: Some(paths), ..Rule::blanket("policy-file", &CHANGES, Tier::Ask, reason) };
    Layer { name: "policy's own files", rules: vec![Placed { rule, place: "built in".to_owned() }] }
}
