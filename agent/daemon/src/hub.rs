//! The sandboxes that the daemon serves, and the relay between the hooks and their supervisors.

use std::{
    collections::{HashMap, HashSet},
    os::fd::OwnedFd,
    path::PathBuf,
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use nix::{
    sys::signal::{self, Signal},
    time::ClockId,
    unistd::Pid,
};
use syshold_abi::{Btrfs, Directories, Filter, Hold, Kind, Pulse, RawVerdict, Report, Sandbox};
use syshold_sys::bpf::Plain;

use super::{
    admission,
    cgroup::Cgroup,
    holds::Holds,
    hooks::{self, Hooks},
    instance::Instance,
    metrics::Counts,
    outbox::Outbox,
    placement::Placement,
    wire::{self, Ending, Loan, Notice, Pass, Ticket},
};

/// With this many bytes unsent to a supervisor, its notes are dropped and counted. At twice that, its holds are refused.
const BACKLOG_LIMIT: usize = 1 << 20;
/// One round reads at most this many reports, so that a flood cannot keep answers from being read.
const BATCH: usize = 256;
const FULL: &str = "the daemon has too many sandboxes";
const SKIPPED: &str =
    "the kernel skipped a hook, so a call may have gone unseen; add `bpf` to `lsm=` on its command line";

pub struct Hub {
    pub hooks: Hooks,
    pub counts: Counts,
    instance: Rc<Instance>,
    tenants: HashMap<u64, Tenant>,
    /// How many runs the kernel had skipped at the last look.
    skipped: u64,
    /// `None` until btrfs has been seen.
    btrfs: Option<Btrfs>,
}

/// What the hooks must know of a new sandbox.
pub struct Terms {
    pub uid: u32,
    pub pid_namespace: [u64; 2],
    pub filter: Filter,
}

struct Tenant {
    uid: u32,
    account: u32,
    row: u32,
    cgroup: Cgroup,
    outbox: Rc<Outbox>,
    holds: Holds,
    /// Notes for which the outbox had no room.
    dropped: u64,
    /// How many of the hooks' refusals the supervisor has been told of.
    unheard: u64,
}

impl Hub {
    pub fn new(hooks: Hooks, instance: Rc<Instance>) -> Self {
        Self { hooks, instance, counts: Counts::default(), tenants: HashMap::new(), skipped: 0, btrfs: None }
    }

    pub fn is_idle(&self) -> bool {
        self.tenants.is_empty()
    }

    /// How many sandboxes there are, and how many calls wait in them.
    pub fn load(&self) -> (usize, usize) {
        (self.tenants.len(), self.tenants.values().map(|tenant| tenant.holds.waiting()).sum())
    }

    /// Makes an empty sandbox. Whatever enters its cgroup is gated from then on.
    pub fn open(&mut self, terms: &Terms, placement: &Placement, outbox: Rc<Outbox>) -> Result<(Pass, Cgroup)> {
        if self.btrfs.is_none() && hooks::has_btrfs() {
            let warn = |error: &anyhow::Error| log::warn!("marks on btrfs last only while a file is cached: {error:#}");
            self.btrfs = Some(hooks::btrfs().inspect_err(warn).unwrap_or_default());
        }
        self.beat()?;
        if self.is_idle() {
            self.skipped = self.hooks.programs.skipped()?;
        }
        self.counts.sandboxes += 1;
        let (&Terms { uid, pid_namespace, filter }, account, row) =
            (terms, self.account_of(terms.uid)?, self.take_row()?);
        let cgroup = Cgroup::create(placement.parent.join(self.instance.sandbox_name(self.counts.sandboxes)))?;
        let mut register = || -> Result<Pass> {
            placement.limits.write_to(&cgroup.path)?;
            self.hooks.programs.route(&cgroup)?;
            let pass: Pass = Pass { sandbox: cgroup.id()?, token: hooks::random()? };
            let sandbox = Sandbox {
                token: pass.token,
                uid: uid.into(),
                pid_namespace,
                account,
                row,
                filter,
                ..Sandbox::zeroed()
            };
            self.hooks.sandboxes.insert(pass.sandbox, Plain(sandbox), 0).context(FULL)?;
            let entered = self.hooks.tables.members.insert(pass.sandbox, pass.sandbox, 0);
            entered.inspect_err(|_| _ = self.hooks.sandboxes.remove(&pass.sandbox)).context(FULL)?;
            Ok(pass)
        };
        let pass: Pass = register().inspect_err(|_| _ = std::fs::remove_dir(&cgroup.path))?;
        self.tenants.insert(
            pass.sandbox,
            Tenant {
                uid,
                account,
                row,
                cgroup: cgroup.clone(),
                outbox,
                holds: Holds::default(),
                dropped: 0,
                unheard: 0,
            },
        );
        Ok((pass, cgroup))
    }

    /// The daemon's own cgroup.
    pub fn home(&self) -> PathBuf {
        self.instance.cgroup.path.clone()
    }

    /// All the sandboxes of a user have one. It goes to another user as late as can be, since entries can outlive them.
    fn account_of(&self, uid: u32) -> Result<u32> {
        let own = self.tenants.values().find(|tenant| tenant.uid == uid).map(|tenant| tenant.account);
        let taken = HashSet::<u32>::from_iter(self.tenants.values().map(|tenant| tenant.account));
        let mut all = (0..Sandbox::LIMIT as u32).map(|step| uid.wrapping_add(step) % Sandbox::LIMIT as u32);
        own.or_else(|| all.find(|account| !taken.contains(account))).context(FULL)
    }

    /// The row of directories that the fewest sandboxes have.
    fn take_row(&mut self) -> Result<u32> {
        let mut users = [0; Directories::ROWS];
        self.tenants.values().for_each(|tenant| users[tenant.row as usize] += 1);
        let (users, row) = users.into_iter().zip(0..).min().unwrap_or_default();
        if users == 0 {
            self.hooks.directories.set(row, Plain(Directories::zeroed()), 0)?;
        }
        Ok(row)
    }

    /// Unless its cgroup is gone, the hooks from here on deny everything to a process that is left there.
    pub fn close(&mut self, sandbox: u64, is_gone: bool) {
        let _ = self.hooks.sandboxes.remove(&sandbox);
        if let Some(mut tenant) = self.tenants.remove(&sandbox) {
            tenant.holds.clear(&mut self.hooks.tables);
            let cgroups = [sandbox].into_iter().chain(tenant.holds.frozen()).filter(|_| is_gone);
            cgroups.for_each(|cgroup| _ = self.hooks.tables.members.remove(&cgroup));
        }
    }

    pub fn answer(&mut self, sandbox: u64, ticket: Ticket, answer: RawVerdict) {
        if let Some(tenant) = self.tenants.get_mut(&sandbox) {
            tenant.holds.answer(ticket, answer, &mut self.hooks.tables, &tenant.cgroup);
        }
    }

    pub fn lend(&self, Loan { pass, pid, descriptor }: Loan) -> Option<OwnedFd> {
        self.hooks.sandboxes.get(&pass.sandbox, 0).ok().filter(|Plain(sandbox)| sandbox.token == pass.token)?;
        admission::copy_socket(&self.tenants.get(&pass.sandbox)?.cgroup, pid, descriptor)
    }

    pub fn park(&mut self, sandbox: u64, ticket: Ticket) {
        if let Some(tenant) = self.tenants.get_mut(&sandbox) {
            tenant.holds.park(ticket, &mut self.hooks.tables, &tenant.cgroup);
        }
    }

    /// The last word to a supervisor whose sandbox is empty, after all its reports.
    pub fn end(&mut self, sandbox: u64) {
        // The ring holds fewer reports than this, so these batches reach all that it has now.
        for _ in 0..64 {
            if !self.relay() {
                break;
            }
        }
        self.tell_unheard();
        let Some(tenant) = self.tenants.get(&sandbox) else { return };
        let lost: u64 = self.hooks.sandboxes.get(&sandbox, 0).map_or(0, |Plain(state)| state.lost) + tenant.dropped;
        tenant.outbox.push(&Notice::Ended(Ending { lost, memory_kills: tenant.cgroup.memory_kills() }));
    }

    /// Passes a batch of reports on. True if there may be more.
    pub fn relay(&mut self) -> bool {
        for _ in 0..BATCH {
            let Some(item) = self.hooks.reports.next() else { return false };
            let mut texts: &[u8] = &item;
            let Ok(mut report) = wire::take::<Report>(&mut texts) else { continue };
            let ticket: Ticket = Ticket::from(&report);
            let Some(tenant) = self.tenants.get_mut(&report.sandbox) else {
                self.hooks.tables.withdraw(ticket.key);
                continue;
            };
            if report.kind == Kind::STOPPED {
                let _ = signal::kill(Pid::from_raw(report.host_tid.cast_signed()), Signal::SIGCONT);
            } else if !report.kind.is_hold() && tenant.outbox.backlog() > BACKLOG_LIMIT {
                tenant.dropped += 1;
                self.counts.dropped += 1;
            } else if report.kind.is_hold()
                && !(tenant.holds.add(&report) && tenant.outbox.backlog() < 2 * BACKLOG_LIMIT)
            {
                tenant.holds.answer(ticket, RawVerdict::unheard(), &mut self.hooks.tables, &tenant.cgroup);
            } else {
                self.counts.holds += u64::from(report.kind.is_hold());
                report.lost += tenant.dropped;
                tenant.outbox.push(&Notice::Report(Box::new(report), texts));
            }
        }
        true
    }

    /// Called often while there is a sandbox.
    pub fn tick(&mut self) -> Result<()> {
        self.beat()?;
        // Notes do not wake the daemon.
        self.relay();
        self.hooks.diagnostics.flush();
        for tenant in self.tenants.values_mut() {
            tenant.holds.tick(&mut self.hooks.tables, &tenant.cgroup);
        }
        self.tell_unheard();
        self.check_skipped()
    }

    fn tell_unheard(&mut self) {
        for (sandbox, tenant) in &mut self.tenants {
            let Ok(Plain(state)) = self.hooks.sandboxes.get(sandbox, 0) else { continue };
            let more: u64 = state.unheard - std::mem::replace(&mut tenant.unheard, state.unheard);
            if more > 0 {
                self.counts.unheard += more;
                tenant.outbox.push(&Notice::Unheard(more));
            }
        }
    }

    /// The kernel does not say whose call went unseen, so every sandbox ends.
    fn check_skipped(&mut self) -> Result<()> {
        let skipped: u64 = self.hooks.programs.skipped()?;
        if std::mem::replace(&mut self.skipped, skipped) != skipped {
            log::error!("{SKIPPED}");
            self.tell_all(SKIPPED);
            self.tenants.values().try_for_each(|tenant| tenant.cgroup.kill())?;
        }
        Ok(())
    }

    /// Tells each supervisor why its sandbox is about to die.
    pub fn tell_all(&self, cause: &str) {
        self.tenants.values().for_each(|tenant| tenant.outbox.push(&Notice::Failed(cause.into())));
    }

    fn beat(&mut self) -> Result<()> {
        let now: Duration = ClockId::CLOCK_MONOTONIC.now()?.into();
        let pulse: Pulse =
            Pulse { alive_until: now.as_nanos() as u64 + Hold::PATIENCE_NANOS, btrfs: self.btrfs.unwrap_or_default() };
        self.hooks.pulse.set(0, Plain(pulse), 0).context("cannot tell the hooks that the daemon is alive")
    }
}
