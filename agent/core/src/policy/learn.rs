//! Drafts the narrowest rules that would have spared the questions in a log.
//!
//! Every name here was chosen inside a sandbox, so each is quoted until it can match only itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use toml::Value;

use super::{document::VERSION, rule::CHANGES, show::assignment};
use crate::action::{Decider, Decision, Facts, Http, Kind, Outcome, Program, Target, Tier};

/// These questions are about bytes. A rule names a path, so it would allow any other bytes there too.
const ABOUT_CONTENT: Facts = Facts::PIN_CHANGED
    .union(Facts::LOGIN_CHANGED)
    .union(Facts::UNREADABLE)
    .union(Facts::UNIDENTIFIED)
    .union(Facts::RUNS_PROGRAMS)
    .union(Facts::UNREAD);

/// Programs that say nothing about the purpose of what they start.
const GO_BETWEENS: [&str; 6] = ["sh", "dash", "bash", "zsh", "env", "xargs"];

/// The longest pattern that a policy takes.
const PATTERN_LIMIT: usize = super::value::TEXT_LIMIT;

/// All of a rule but its targets. Questions that agree in it share a rule.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    action: Kind,
    /// `path` or `host`.
    key: &'static str,
    port: Option<u16>,
    /// The keys that only a request or a push has.
    http: Vec<(&'static str, String)>,
    program: String,
    args: Option<String>,
    via: Option<String>,
    is_outside: bool,
    unless: Vec<String>,
    reason: &'static str,
}

/// A policy file. `decisions` were made in `workspace`, by a user whose home is `home`.
pub fn learn(decisions: &[&Decision], workspace: &Path, home: &Path) -> String {
    let is_refusal = |decision: &&&Decision| (decision.by, decision.outcome) == (Decider::Person, Outcome::Denied);
    let refused: Vec<(Kind, &Target)> =
        decisions.iter().filter(is_refusal).map(|decision| (decision.action, &decision.target)).collect();
    let mut rules: BTreeMap<Shape, BTreeSet<String>> = BTreeMap::new();
    let mut left_out: BTreeSet<String> = BTreeSet::new();
    for question in decisions.iter().filter(|decision| matches!(decision.tier, Tier::Judge | Tier::Ask)) {
        let draft: Result<(Shape, String), &str> = if refused.contains(&(question.action, &question.target)) {
            Err("a person denied it")
        } else {
            draft(question, Some(workspace), home)
        };
        match draft {
            Ok((shape, target)) => rules.entry(shape).or_default().insert(target),
            Err(why) => left_out.insert(format!("# No rule for {} {}: {why}.\n", question.action, question.target)),
        };
    }
    let mut text: String = format!("# A draft. Read each rule before you use it.\nversion = {VERSION}\n");
    text.extend(left_out);
    text.extend((1..).zip(rules).map(|(number, (shape, targets))| shape.write(format!("learned-{number}"), targets)));
    text
}

/// One rule, for a policy that applies in every workspace. `name` makes its id from the rest of it.
pub fn rule_for(
    question: &Decision,
    unit: Option<(&Path, bool)>,
    home: &Path,
    name: impl Fn(&str) -> String,
) -> Result<String, &'static str> {
    let Some((unit, writes)) = unit else {
        // A yes to a name holds for the address that it turns out to have, and so must the rule.
        let nearby = if let (Kind::Connect, Target::Host { .. }) = (question.action, &question.target) {
            Facts::LOOPBACK | Facts::PRIVATE
        } else {
            Facts::empty()
        };
        let (shape, target) = draft(&Decision { facts: question.facts | nearby, ..question.clone() }, None, home)?;
        return Ok(shape.write(name(&shape.write(String::new(), [target.clone()].into())), [target].into()));
    };
    let kinds = [Kind::Read, Kind::Exec].iter().chain(CHANGES.iter().filter(|_| writes));
    let lines: [(&str, Value); 5] = [
        ("action", kinds.map(Kind::to_string).collect::<Vec<_>>().into()),
        ("path", format!("{}/", quote_path(unit, None, home)).into()),
        ("when", "outside".into()),
        ("tier", "allow".into()),
        ("reason", "a person allowed this".into()),
    ];
    let body: String = lines.iter().map(|(key, value)| assignment(key, value)).collect();
    Ok(format!("\n[[rule]]\n{}{body}", assignment("id", &name(&body).into())))
}

fn draft(question: &Decision, workspace: Option<&Path>, home: &Path) -> Result<(Shape, String), &'static str> {
    if question.facts.intersects(ABOUT_CONTENT) {
        return Err("the question was about content, which a rule cannot name");
    }
    let mut programs = question.lineage.programs().rev();
    let actor: &Program = programs.next().ok_or("the log names no program")?;
    if question.action == Kind::Exec && (actor.argv_cut || actor.argv.is_empty()) {
        return Err("its arguments were cut short");
    }
    let (key, target, port): (&str, String, Option<u16>) = match question.target.server() {
        Target::Path(path) => ("path", quote_path(path, workspace, home), None),
        Target::Address(address) => ("host", address.ip().to_string(), Some(address.port())),
        Target::Host { name, port } if is_plain_host(name) => ("host", name.clone(), Some(*port)),
        Target::Host { .. } | Target::Http(_) => return Err("this is no host name"),
        Target::Abstract(name) => ("host", format!("@{}", quote(name)), None),
    };
    let is_purposeful = |program: &&Program| !GO_BETWEENS.iter().any(|plain| name(program) == *plain);
    let shape: Shape = Shape {
        action: question.action,
        key,
        port,
        http: question.target.http().map_or(Vec::new(), http_keys),
        program: quote(name(actor)),
        args: (question.action == Kind::Exec && !question.facts.contains(Facts::OUTSIDE))
            .then(|| exact_arguments(actor)),
        via: programs.find(is_purposeful).map(|program| quote(name(program))),
        is_outside: question.facts.contains(Facts::OUTSIDE),
        unless: (hazards(question) - question.facts).names().collect(),
        reason: match question.by {
            Decider::Person | Decider::Grant => "a person allowed this",
            Decider::Judge => "the judge allowed this",
            _ => "nobody has reviewed this",
        },
    };
    let patterns = shape.args.iter().chain([&target]).chain(shape.http.iter().map(|(_, pattern)| pattern));
    let is_too_long: bool = { patterns }.any(|pattern| pattern.len() > PATTERN_LIMIT);
    if is_too_long { Err("it is too long for a pattern") } else { Ok((shape, target)) }
}

fn http_keys(Http { method, path, reference, mutation, .. }: &Http) -> Vec<(&'static str, String)> {
    let keys = [
        ("method", reference.is_none().then_some(OsStr::new(method))),
        ("url_path", Some(path.as_ref())),
        ("ref", reference.as_deref()),
        ("mutation", mutation.as_deref().map(OsStr::new)),
    ];
    keys.into_iter().filter_map(|(key, value)| Some((key, quote(value?)))).collect()
}

/// The facts that would make the same action another question.
fn hazards(question: &Decision) -> Facts {
    match (question.action, &question.target) {
        (Kind::Connect, Target::Host { .. }) => {
            Facts::AFTER_SECRET | Facts::LOOPBACK | Facts::PRIVATE | Facts::LINK_LOCAL
        }
        (Kind::Connect, _) => Facts::AFTER_SECRET,
        (Kind::Request, _) => Facts::AFTER_SECRET | Facts::WEBSOCKET,
        (Kind::Push, _) => Facts::AFTER_SECRET | Facts::FORCED | Facts::DELETES_REF,
        (Kind::Sign, _) => Facts::LOGIN | Facts::UNREAD,
        (Kind::Script, _) => Facts::PIN_CHANGED | Facts::LOGIN_CHANGED | Facts::UNREADABLE,
        (Kind::Exec, _) => Facts::UNIDENTIFIED,
        (Kind::Read | Kind::Listen, _) => Facts::empty(),
        _ => Facts::UNSAVEABLE | Facts::OUTSIDE_PACKAGE | Facts::RUNS_PROGRAMS | Facts::ALIAS,
    }
}

impl Shape {
    fn write(&self, id: String, targets: BTreeSet<String>) -> String {
        let tier: Tier = if CHANGES.contains(&self.action) { Tier::Keep } else { Tier::Allow };
        let target: [(&str, Option<Value>); 4] = [
            ("id", Some(id.into())),
            ("action", Some(self.action.to_string().into())),
            (self.key, one_or_list(targets.into_iter().collect())),
            ("port", self.port.map(|port| i64::from(port).into())),
        ];
        let http = self.http.iter().map(|(key, pattern)| (*key, Some(pattern.clone().into())));
        let rest: [(&str, Option<Value>); 7] = [
            ("program", Some(self.program.clone().into())),
            ("args", self.args.clone().map(Value::from)),
            ("via", self.via.clone().map(Value::from)),
            ("when", self.is_outside.then(|| "outside".into())),
            ("unless", one_or_list(self.unless.clone())),
            ("tier", Some(tier.to_string().into())),
            ("reason", Some(self.reason.into())),
        ];
        let lines = target.into_iter().chain(http).chain(rest);
        let body: String = lines.filter_map(|(key, value)| Some(assignment(key, &value?))).collect();
        format!("\n[[rule]]\n{body}")
    }
}

fn one_or_list(mut items: Vec<String>) -> Option<Value> {
    if items.len() > 1 { Some(items.into()) } else { items.pop().map(Value::from) }
}

fn name(program: &Program) -> &OsStr {
    program.names.first().map_or(program.exe.file_name().unwrap_or_default(), |name| name)
}

fn is_plain_host(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        && name.rsplit('.').next().is_some_and(|last| last.contains(char::is_alphabetic))
        && !name.starts_with('.')
}

fn exact_arguments(program: &Program) -> String {
    let words = super::pattern::own_arguments(program).iter().map(|argument| quote(argument) + " ");
    format!("^{}$", words.collect::<String>())
}

fn quote_path(path: &Path, workspace: Option<&Path>, home: &Path) -> String {
    let (start, rest): (&str, &Path) = [("./", workspace), ("~/", Some(home))]
        .into_iter()
        .chain([("/", Some(Path::new("/")))])
        .find_map(|(start, base)| Some((start, path.strip_prefix(base?).ok()?)))
        .unwrap_or(("/", path));
    if rest.as_os_str().is_empty() {
        // With a trailing slash, a directory would stand for all that is in it.
        return format!("{start}.");
    }
    format!("{start}{}", rest.iter().map(quote).collect::<Vec<String>>().join("/"))
}

/// A glob for this name. A space, which would split a command, and a byte that is not UTF-8 become `?`.
fn quote(name: &OsStr) -> String {
    let mut glob: String = if name.is_empty() { "{}".to_owned() } else { String::new() };
    for chunk in name.as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '*' | '?' | '[' | '{' | '\\' | '!' | '^' | '$' => glob.extend(['\\', character]),
                _ if character.is_whitespace() => glob += &"?".repeat(character.len_utf8()),
                _ => glob.push(character),
            }
        }
        glob += &"?".repeat(chunk.invalid().len());
    }
    glob
}
