//! Every public path, as rustdoc listed them.
#![allow(unused_imports)]

mod action {
    use syshold::action::{
        Action, Decider, Digest, Facts, Kind, Lineage, Outcome, Program, Ruling, Script, Target, Tier,
    };
}

mod assess {
    use syshold::assess::{Assessment, Assessor, IsOwn, Loss};
}

mod audit_show {
    use syshold::audit::show::{Tree, line, plain};
}

mod audit {
    use syshold::audit::{
        Claim, ClaimKind, Damage, Decision, End, Entry, Exec, Judgement, Loaded, Log, Reader, Record, Start, Verified,
        find, is_being_written, path, read, start, verify,
    };
}

mod cli {
    use syshold::cli::{Cli, main};
}

mod daemon_btf {
    use syshold::daemon::btf::Btf;
}

mod daemon_wire {
    use syshold::daemon::wire::{Ending, HEADER, Order, Pass, Reply, Start, Ticket, VERSION, parse_header, take};
}

mod daemon {
    use syshold::daemon::{DEFAULT_SOCKET, check_host, clean, serve, serve_one};
}

mod floor {
    use syshold::floor::{
        DelegatedCgroup, Exit, Floor, GATE_THREAD, Killer, Launch, Limits, Paused, Running, Terminal,
        become_invoking_user, cgroup2_mount, children, invoking_uid, is_sandboxed, landlock_abi,
    };
}

mod gate_ebpf {
    use syshold::gate::ebpf::{Daemon, Sighting};
}

mod gate_seccomp {
    use syshold::gate::seccomp::{WEAKER_POINTS, probe, start};
}

mod gate {
    use syshold::gate::{
        Actor, Backend, Call, CallId, Entry, Event, Exec, Gate, ImageId, Interpreter, Leave, Load, Marks, Names,
        Object, Passed, Pattern, Peer, Place, Protocol, Request, Shape, Sink, Unreadable, Verdict, Watch,
    };
}

mod hook {
    use syshold::hook::{
        Agent, Claim, Moment, Payload, Server, VARIABLE, Visit, exchange, forget, install, is_hook, remove,
    };
}

mod judge {
    use syshold::judge::{Case, Panel, Spent};
}

mod net {
    use syshold::net::{Lookup, Network, Origin, Resolved, Route, facts, peer_facts};
}

mod person_control {
    use syshold::person::control::{Sandbox, Survey, answer, survey};
}

mod person_prompt {
    use syshold::person::prompt::{Row, Tone, age, describe, diff_tone, fold, headline};
}

mod person_watch {
    use syshold::person::watch::run;
}

mod person {
    use syshold::person::{Answer, Budget, Desk, Hold, HoldId, Scope, Status, has_terminal};
}

mod policy {
    use syshold::policy::{
        Api, Judge, Limits, Match, Memory, Policy, Settings, Sources, WORKSPACE_POLICY, choose_profile, distrust, fact,
        learn, resolve_existing, resolve_parent, show, starter, trust,
    };
}

mod script {
    use syshold::script::{Code, Inspection, Pin, Scripts, stored};
}

mod state {
    use syshold::state::{Dirs, SandboxId, create_private};
}

mod supervisor_grants {
    use syshold::supervisor::grants::{Grant, Grants, Store, Terms};
}

mod supervisor {
    use syshold::supervisor::{FAILED, Options, Preference, Ready, lay_floor, run};
}

mod sys_bpf {
    use syshold::sys::bpf::{
        Plain, Tracer, attach, load_types, offer_empty_lsm_program, pin, query, readiness, run_briefly, run_promptly,
        skipped_runs,
    };
}

mod sys_files {
    use syshold::sys::files::{get_attribute, list_attributes, remove_attribute, set_attribute};
}

mod sys_notify {
    use syshold::sys::notify::{
        Listener, Notification, copy_thread_descriptor, has_killable_waits, has_writer, interrupt_on, leads_process,
        pty_number, realtime_limit, remove_xattr, set_xattr, signal_thread,
    };
}

mod sys_process {
    use syshold::sys::process::{
        Image, close_all_but, close_all_on_exec, copy_descriptor, drop_capabilities, fork, install_filter,
        install_traps, landlock_abi, landlock_restrict, reap, reset_signals, set_variable, with_no_signal_blocked,
    };
}

mod sys_socket {
    use syshold::sys::socket::{ADDRESS_LIMIT, Received, bind, connect, listen, option, receive, send};
}

mod sys_terminal {
    use syshold::sys::terminal::{control, resize, size};
}

mod text_field {
    use syshold::text::field::{deserialize, serialize};
}

mod text_list {
    use syshold::text::list::{deserialize, serialize};
}

mod text {
    use syshold::text::{Escaped, command_line, is_invisible, unescape};
}

mod undo {
    use syshold::undo::{
        Caveat, Change, Collected, Diff, Journal, Limits, Plan, Recorder, Report, Step, Summary, Witness, collect,
        shorten,
    };
}

mod workspace {
    use syshold::workspace::{Blob, Config, Setting, Triggers, Workspace};
}
