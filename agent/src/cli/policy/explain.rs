//! Which rule decides an action.

use std::{
    ffi::{OsStr, OsString},
    fmt::Write,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};

use super::Choice;
use crate::{
    action::{Action, Facts, Http, Kind, Lineage, Program, Ruling, Target},
    assess::{Assessor, Barrier},
    call::{Actor, Call, CallId, Entry, ImageId, Object, Request, Shape},
    floor::Floor,
    net,
    policy::{self, Match, Policy},
    state::Dirs,
    supervisor,
    text::Escaped,
    workspace::Workspace,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syshold policy explain delete notes.md
  syshold policy explain connect registry.npmjs.org:443 --by 'npm install'
  syshold policy explain exec -- git push --force
  syshold policy explain request DELETE https://api.github.com/repos/acme/shop --with github
  syshold policy explain push https://github.com/acme/shop.git refs/heads/main --when forced")]
pub struct Options {
    action: Kind,
    /// A path, `host:port` or `@name`; for `exec`, a command and its arguments; for `request`, a method, a URL and
    /// perhaps a GraphQL mutation; for `push`, a repository's URL and a ref
    #[arg(required = true)]
    target: Vec<OsString>,
    /// The command that acts. Repeat it for a lineage, outermost first
    #[arg(long, value_name = "COMMAND")]
    by: Vec<String>,
    /// Suppose these facts too
    #[arg(long, value_name = "FACT", value_delimiter = ',', value_parser = policy::fact)]
    when: Vec<Facts>,
    #[command(flatten)]
    choice: Choice,
}

impl Options {
    pub fn explain(self, dirs: &Dirs, workspace: &Path) -> Result<String> {
        let takes_several = matches!(self.action, Kind::Exec | Kind::Request | Kind::Push);
        ensure!(takes_several || self.target.len() == 1, "give one target");
        let policy: Arc<Policy> = Arc::new(super::load(&self.choice.sources(), &self.choice.with, dirs, workspace)?);
        let words = |command: &String| command.split_whitespace().map(OsString::from).collect();
        let exec: Option<Vec<OsString>> = (self.action == Kind::Exec).then(|| self.target.clone());
        let lineage: Lineage = Lineage(self.by.iter().map(words).chain(exec).filter_map(program).collect());
        let (target, facts): (Target, Facts) = match (self.action, lineage.actor()) {
            (Kind::Exec, Some(program)) => {
                let facts = if program.exe.starts_with(workspace) { Facts::WORKSPACE } else { Facts::empty() };
                (Target::Path(program.exe.clone()), facts)
            }
            (Kind::Connect | Kind::Listen, _) => address(self.action, &self.target[0])?,
            (Kind::Sign, _) => {
                let target = self.target[0].to_string_lossy().parse::<Target>()?;
                let facts = if target.path().is_some() { Facts::empty() } else { Facts::LOGIN };
                (target, facts)
            }
            (kind @ (Kind::Request | Kind::Push), _) => {
                let (http, facts) = request(kind, &self.target)?;
                if !policy.opens(&http.server) {
                    let server = &http.server;
                    return Ok(format!(
                        "{kind} {http}\nnot seen: no rule opens {server}, so only `connect` is decided\n"
                    ));
                }
                (http.into(), facts)
            }
            (kind, _) => {
                let path: PathBuf = locate(kind, Path::new(&self.target[0]))?;
                match survey(kind, &path, &lineage, &policy, dirs, workspace)? {
                    Ok(facts) => (Target::Path(path), facts),
                    Err(verdict) => return Ok(format!("{kind} {}\n{verdict}\n", Escaped::new(&path))),
                }
            }
        };
        let facts: Facts = self.when.iter().copied().chain([facts]).collect();
        describe(&policy, &Action { kind: self.action, target, facts }, &lineage)
    }
}

fn describe(policy: &Policy, action: &Action, lineage: &Lineage) -> Result<String> {
    let Ruling { tier, rule, reason } = policy.decide(action, lineage);
    let facts: Vec<String> = action.facts.names().collect();
    let mut text: String = format!("{} {}\n{tier}, by the rule `{rule}`: {reason}\n\n", action.kind, action.target);
    writeln!(text, "Facts: {}", if facts.is_empty() { "none".to_owned() } else { facts.join(", ") })?;
    writeln!(text, "Rules that match; the last of each layer counts, and of those the highest:")?;
    let matches: Vec<Match<'_>> = policy.matches(action, lineage);
    let width: usize = matches.iter().map(|found| found.ruling.rule.len()).max().unwrap_or_default();
    for Match { layer, place, ruling } in matches {
        writeln!(text, "  {:5}  {:width$}  {place} ({layer})", ruling.tier, ruling.rule)?;
    }
    Ok(text)
}

/// The program that a shell would find for these words.
fn program(argv: Vec<OsString>) -> Option<Arc<Program>> {
    let invoked: &Path = Path::new(argv.first()?);
    let found: Option<PathBuf> = if invoked.as_os_str().as_bytes().contains(&b'/') {
        invoked.canonicalize().ok()
    } else {
        syshold_core::paths::find_program(invoked).and_then(|file| file.canonicalize().ok())
    };
    let exe: PathBuf = found.unwrap_or_else(|| invoked.to_owned());
    let names: Vec<OsString> = [invoked, &exe].into_iter().filter_map(Path::file_name).map(OsStr::to_owned).collect();
    Some(Arc::new(Program { exe, names, argv, ..Program::default() }))
}

/// A name is not resolved: the policy is first asked before that too.
fn address(kind: Kind, text: &OsStr) -> Result<(Target, Facts)> {
    Ok(match text.to_string_lossy().parse()? {
        Target::Address(mut address) => {
            address.set_ip(address.ip().to_canonical());
            let facts = if kind == Kind::Connect { net::peer_facts } else { net::facts };
            (Target::Address(address), facts(address.ip()))
        }
        Target::Host { name, port } => (Target::at(&name, port), Facts::empty()),
        Target::Path(path) => (Target::Path(locate(kind, &path)?), Facts::UNIX),
        other => (other, Facts::UNIX),
    })
}

fn request(kind: Kind, words: &[OsString]) -> Result<(Http, Facts)> {
    let words = Vec::from_iter(words.iter().map(|word| word.to_string_lossy()));
    match (kind, words.as_slice()) {
        (Kind::Push, [url, reference]) => {
            let (http, _) =
                syshold_proxy::describe("POST", &format!("{}{}", url.trim_end_matches('/'), Http::RECEIVE_PACK))?;
            Ok((Http { reference: Some(reference.as_ref().into()), ..http }, Facts::empty()))
        }
        (Kind::Push, _) => bail!("give a repository's URL and a ref"),
        (_, [method, url]) => syshold_proxy::describe(method, url),
        (_, [method, url, mutation]) => Ok((
            Http { mutation: Some(mutation.to_string()), ..syshold_proxy::describe(method, url)?.0 },
            Facts::empty(),
        )),
        _ => bail!("give a method and a URL"),
    }
}

/// The path as a gate would report it. An action on a name does not follow a last symlink.
fn locate(kind: Kind, path: &Path) -> Result<PathBuf> {
    let path: PathBuf = std::path::absolute(path)?;
    let resolved: Option<PathBuf> =
        if kind.changes_name() { policy::resolve_parent(&path) } else { policy::resolve_existing(&path) };
    resolved.with_context(|| format!("cannot resolve {}", Escaped::new(&path)))
}

/// The facts that a run would find of a file now, or else why it would ask no rule.
fn survey(
    kind: Kind,
    path: &Path,
    lineage: &Lineage,
    policy: &Arc<Policy>,
    dirs: &Dirs,
    workspace: &Path,
) -> Result<Result<Facts, &'static str>> {
    let workspace: Workspace = Workspace::discover(workspace)?;
    let Some(call) = call(kind, path) else {
        return Ok(Ok(if path.starts_with(workspace.root()) { Facts::WORKSPACE } else { Facts::empty() }));
    };
    let floor: Floor = supervisor::lay_rings(policy, &workspace, dirs, Default::default(), &[])?;
    let request: Request = Request { id: CallId(0), actor: Actor { pid: 0, tid: 0, image: ImageId::LAUNCHER }, call };
    let assessor: Assessor = Assessor::new(Arc::clone(policy), workspace, Arc::new(floor), dirs);
    if let Some(crossing) = assessor.crossings(&request.call).unwrap_or_default().first() {
        let closed = "refused by the floor, before any rule: it is a closed place";
        return Ok(if crossing.barrier == Some(Barrier::Closed) { Err(closed) } else { Ok(crossing.action.facts) });
    }
    let routine: &str = "routine: it is disposable, so no rule is asked";
    Ok(match assessor.plan(&request, lineage, &|_| false) {
        Ok(plan) => plan.actions.first().map(|action| action.facts).ok_or(routine),
        _ => bail!("{} exists already; ask about `overwrite`", Escaped::new(path)),
    })
}

/// None if the file, or the directory of a new one, does not exist.
fn call(kind: Kind, path: &Path) -> Option<Call> {
    let (file, directory) = (Object::at(path, false).ok(), Object::at(path.parent()?, false).ok()?);
    Some(match kind {
        Kind::Create => {
            Call::Create { entry: Entry { directory, name: path.file_name()?.to_owned() }, shape: Shape::File }
        }
        Kind::Delete => Call::Delete { file: file?, directory },
        Kind::Overwrite => Call::Write { file: file? },
        // The source of a rename has the facts of a chmod, and there is no new name to judge.
        Kind::Chmod | Kind::Rename => Call::Chmod { file: file? },
        _ => Call::Read { file: file? },
    })
}
