//! Every public type's fields, variants and members, as rustdoc listed them. The fields are all named, since a new one
//! would break a caller's literal. An enum may gain variants.
#![allow(unused_variables, unreachable_patterns)]

use syshold::*;

macro_rules! fields {
    ($pattern:pat) => {
        let _ = |$pattern| ();
    };
}

macro_rules! variants {
    ($type:path: $($name:ident $(($($part:tt),*))? $({ $($field:ident),* })?),*) => {{
        use $type as Type;
        let _ = |value: Type| match value { $(Type::$name $(($($part),*))? $({ $($field),* })? => (),)* _ => () };
    }};
}

macro_rules! members {
    ($type:ty: $($name:ident)*) => {
        $(let _ = <$type>::$name;)*
    };
}

#[rustfmt::skip]
const _: fn() = || {
    members!(action::Facts: OWN DIRECTORY WORKSPACE TEMPORARY DISPOSABLE GIT_DIR TRACKED IN_GIT IGNORED
        BUILD_PRODUCT BULK RUNS_PROGRAMS OUTSIDE_PACKAGE UNSAVEABLE UNIDENTIFIED UNREADABLE PIN_CHANGED
        LOGIN_CHANGED LOOPBACK PRIVATE LINK_LOCAL UNIX AFTER_SECRET ALIAS REPLACED NO_CONTENT empty all bits
        from_bits from_bits_truncate from_bits_retain from_name is_empty is_all intersects contains insert remove
        toggle set intersection union difference symmetric_difference complement iter iter_names names named);
    fields!(action::Digest(_));
    members!(action::Digest: of);
    fields!(action::Lineage(_));
    members!(action::Lineage: actor programs is_opaque);
    fields!(action::Program { pid, exe, names, argv, argv_cut, scripts, opaque });
    fields!(action::Script { path, sha256 });
    variants!(action::Target: Path(_), Address(_), Host { name, port }, Abstract(_));
    members!(action::Target: path);
    fields!(action::Action { kind, target, facts });
    variants!(action::Kind: Exec, Script, Create, Overwrite, Delete, Rename, Chmod, Read, Connect, Listen);
    variants!(action::Tier: Allow, Keep, Judge, Ask, Deny);
    fields!(action::Ruling { tier, rule, reason });
    variants!(action::Outcome: Allowed, Denied);
    variants!(action::Decider: Policy, Grant, Judge, Person, Mode, Timeout, Unattended);
    members!(assess::Loss: covers is_of_trees count lines);
    variants!(assess::Assessment: Routine(_), Refuse(_), Again, Actions { actions, changes, leave });
    members!(assess::Assessor: loss new assess allowed lookup is_disposable take_notes);
    members!(audit::show::Tree: add write);
    fields!(audit::Damage { line, .. });
    fields!(audit::Verified { records, head, is_running });
    fields!(audit::Claim { what, text });
    variants!(audit::ClaimKind: Request, Tool, Unreadable);
    fields!(audit::End { status });
    fields!(audit::Exec { image, parent, pid, exe, argv, argv_cut });
    fields!(audit::Judgement { model, allow, reason, failures, input_tokens, output_tokens, usd, milliseconds });
    fields!(audit::Loaded { image, path, sha256 });
    fields!(audit::Start { argv, workspace, backend, mode, dry_run, profile, task });
    members!(audit::Log: SIZE_LIMIT create append flush flush_if_pressing);
    members!(daemon::btf::Btf: parse offset arity function);
    fields!(daemon::wire::Start { pid, filter, .. });
    members!(daemon::wire::Start: new limits);
    fields!(daemon::wire::Pass { sandbox, token });
    fields!(daemon::wire::Ticket { key, serial });
    fields!(daemon::wire::Ending { lost, memory_kills });
    variants!(daemon::wire::Order: Hello(_), Start(_), Answer(_, _), Park(_), Kill);
    members!(daemon::wire::Order: write parse);
    variants!(daemon::wire::Reply: Failed(_), Welcome(_), Started(_), Report(_, _), Ended(_), Unheard(_));
    members!(daemon::wire::Reply: write parse);
    members!(floor::DelegatedCgroup: create add path);
    fields!(floor::Limits { memory, cpus, processes });
    members!(floor::Limits: controllers write_to);
    members!(floor::Floor: new may_read may_write confine_thread);
    variants!(floor::Exit: Code(_), Signal(_), NotStarted(_));
    members!(floor::Killer: kill_all);
    fields!(floor::Launch { argv, env, floor, terminal, limits });
    members!(floor::Launch: spawn);
    members!(floor::Paused: pid keeper_pid take_listener killer release);
    members!(floor::Running: wait signal);
    fields!(floor::Terminal { pty, replaces, stops });
    fields!(gate::ebpf::Sighting { report, texts });
    members!(gate::ebpf::Sighting: call has path executable exec);
    fields!(gate::ebpf::Daemon { manner, .. });
    members!(gate::ebpf::Daemon: connect start);
    fields!(gate::Actor { pid, tid, image });
    variants!(gate::Call: Exec(_), Create { entry, shape }, Write { file }, Delete { file, directory }, Rename {
        source, directory, entry, victim, exchange }, Link { source, entry }, Chmod { file }, Touch { file },
        Load(_), Read { file }, Connect { socket, protocol, peer }, Listen { socket, protocol, address });
    fields!(gate::CallId(_));
    variants!(gate::Event: Call(_), Started { image, parent, pid, exec }, Reloaded { image, load }, Loaded(_),
        Lost(_), Unheard(_), Failed(_));
    fields!(gate::Exec { path, invoked, identified, interpreter, argv, argv_cut });
    members!(gate::Exec: ARGV_LIMIT main_script);
    fields!(gate::ImageId(_));
    members!(gate::ImageId: LAUNCHER);
    fields!(gate::Load { file, named, content });
    members!(gate::Load: SIZE_LIMIT);
    fields!(gate::Passed { actor, load, ticket });
    variants!(gate::Peer: Address(_), Socket(_), Abstract(_));
    variants!(gate::Protocol: Tcp, Udp, Unix);
    fields!(gate::Request { id, actor, call });
    variants!(gate::Shape: File, Directory, Symlink);
    variants!(gate::Unreadable: TooLarge, HasWriter, NotRegular, Io(_));
    fields!(gate::Entry { directory, name });
    members!(gate::Entry: path);
    fields!(gate::Object { path, handle, metadata, own });
    members!(gate::Object: new at pinned_path read is_stale_socket);
    fields!(gate::Leave { marks, created, created_place, source_place, entry_place, repeat, forget, redirect });
    variants!(gate::Verdict: Allow(_), Refuse(_), Again);
    fields!(gate::Interpreter { name, opens_only_code });
    fields!(gate::Names(_));
    members!(gate::Names: matches);
    variants!(gate::Pattern: Exact(_), Around { head, tail });
    members!(gate::Pattern: matches);
    fields!(gate::Watch { create, exec, interpreters, code, pinned, secrets, plain_loads_pass });
    members!(gate::Watch: interpreter);
    variants!(gate::Backend: Ebpf, Seccomp);
    members!(hook::Server: name is_reached_by);
    fields!(hook::Visit { claim, reply });
    fields!(hook::Payload { claim, .. });
    members!(hook::Payload: reply);
    variants!(hook::Agent: Claude, Codex, Gemini);
    members!(hook::Agent: settings);
    variants!(hook::Moment: Request, BeforeTool, AfterTool, Unreadable);
    fields!(hook::Claim { moment, text });
    fields!(judge::Case { workspace, actions, lineage, scripts, details, recent, claims });
    members!(judge::Case: RECENT);
    fields!(judge::Spent { tokens, usd });
    members!(judge::Panel: new warnings spent covers judge);
    members!(net::Lookup: run);
    variants!(net::Resolved: Reached(_), Failed { errno, note }, Held { action, ruling, leave });
    variants!(net::Route: Free(_), Refuse(_), Gated(_, _));
    members!(net::Network: new connect listen lookup take_notes);
    fields!(net::Origin { socket, protocol, lineage, history });
    fields!(person::control::Sandbox { id, supervisor, status, holds });
    fields!(person::control::Survey { sandboxes, failures });
    variants!(person::prompt::Tone: Plain, Strong, Faint, Warning, Added, Removed);
    members!(person::Desk: notify_with take_terminal post withdraw say);
    variants!(person::Answer: Approve(_), Next(_), Deny { message }, Stop);
    members!(person::Answer: NO);
    fields!(person::Hold { id, sandbox, action, target, tier, rule, reason, lineage, facts, since, details });
    members!(person::HoldId: random);
    variants!(person::Scope: Once, Sandbox, Always);
    fields!(person::Budget { name, used, limit });
    fields!(person::Status { command, workspace, budgets, recent });
    members!(person::Status: note);
    variants!(policy::Memory: Keep, ReadOnly, Forget);
    fields!(policy::Sources { file, profile, no_network });
    fields!(policy::Match { layer, place, ruling });
    variants!(policy::Api: Openai, Anthropic);
    fields!(policy::Judge { api, url, model, key_env, timeout, rules, input_price, output_price });
    fields!(policy::Limits { memory, cpus, processes, time, steps, denials, judge_tokens, judge_usd });
    members!(policy::Limits: floor);
    fields!(policy::Settings { backend, limits, hold_timeout, notify, undo_size, undo_age, judges, constraints,
        memory, agent_note });
    members!(policy::Policy: is_memory_file read_roots write_roots withheld_mirror_files temporary_roots
        create_caches is_disposable disposable_ancestors is_build_product is_secret bulk_threshold login_files
        is_login_file watch guarded_names secret_names guards protects scripts_are_uniform is_open load load_alone
        decide decide_resolved may_hold matches runs_programs settings warnings);
    fields!(script::Pin { path, sha256 });
    variants!(script::Inspection: NotCode, Refuse(_), Code(_));
    fields!(script::Code { action, script, opaque, repeat, details });
    members!(script::Scripts: open watch inspect allowed is_opaque excerpts text take_notes flush load);
    members!(state::SandboxId: as_str);
    fields!(state::Dirs { home, config, state, runtime });
    members!(state::Dirs: from_env under sandbox create_sandbox discard_sandbox sandboxes find_sandbox);
    fields!(supervisor::grants::Terms { action, target, rule, args, scripts });
    members!(supervisor::grants::Terms: new);
    fields!(supervisor::grants::Grant { id, workspace, terms, expires });
    members!(supervisor::grants::Grant: time_left);
    members!(supervisor::grants::Store: new list);
    members!(supervisor::grants::Grants: new cover add_for_this_run add_for_good);
    variants!(supervisor::Ready: Ebpf(_), Seccomp);
    members!(supervisor::Ready: ebpf seccomp choose backend weaker_points start);
    fields!(supervisor::Options { policy, profile, backend, mode, on_hold, task, pin, network, dry_run, fresh,
        quiet, command });
    variants!(supervisor::Preference: Auto, Ebpf, Seccomp);
    members!(supervisor::Preference: named);
    fields!(sys::bpf::Tracer { code, license, types, how, target });
    members!(sys::bpf::Tracer: load);
    fields!(sys::notify::Notification { id, tid, number, arguments });
    members!(sys::notify::Listener: new receive is_waiting finish let_through install rouse);
    members!(sys::process::Image: new exec);
    fields!(sys::socket::Received { length, address, control, flags });
    fields!(text::Escaped(_));
    variants!(undo::Change: Create(_), Opened(_), Write(_), Delete(_), Attributes(_), Rename { source, entry,
        victim, exchange }, Link { source, entry }, Discard(_), Carry { source, entry });
    fields!(undo::Collected { forgotten, freed, left });
    fields!(undo::Limits { size, age });
    fields!(undo::Diff { journal, base, only, names_only });
    members!(undo::Diff: write);
    fields!(undo::Summary { warnings, .. });
    members!(undo::Summary: is_empty);
    fields!(undo::Journal { paths, repositories, is_running, has_ended, damaged });
    members!(undo::Journal: exists read contents);
    variants!(undo::Caveat: ChangedSince, ChangedOutside, RepositoryMovedOn, TouchedSince, DeletedSince, NotSaved);
    members!(undo::Caveat: is_conflict);
    fields!(undo::Plan { steps, problems });
    members!(undo::Plan: new is_whole reverse);
    fields!(undo::Step { path, caveat, is_skipped, .. });
    members!(undo::Step: verb is_directory git_dir);
    members!(undo::Recorder: finish open save foresee save_partly);
    fields!(undo::Witness { is_own, is_disposable });
    fields!(undo::Report { done, occupied, failures });
    members!(workspace::Config: read from_file with_includes values needed_paths);
    fields!(workspace::Setting { key, value });
    members!(workspace::Blob: of is_stored_in);
    members!(workspace::Workspace: discover root top git_dirs is_in_git_dir status is_outside_repositories
        will_change may_track_within blob has_copy triggers take_notes);
    fields!(workspace::Triggers { hook_dirs, configs });
};

const _: fn(String) = |path| {
    let _ = sys::notify::set_xattr(&path, c"user.name", b"", 0);
    let _ = sys::notify::remove_xattr(&path, c"user.name");
};
