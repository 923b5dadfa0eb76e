//! Divides tests among guests, and boots each once.

use std::{io::Write, thread, time::Duration};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::{
    build::Build,
    output::labelled,
    plan::Plan,
    script,
    select::{self, Batch, Scope},
};
use crate::{
    cargo::target,
    host::step,
    vm::{Guest, Series},
};

/// Several times the mean under emulation.
const TIME_FOR_A_TEST: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Machine {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
    /// Linux 6.12 without `bpf` in `lsm=`, as Ubuntu and WSL2 boot
    #[value(name = "fmod_ret")]
    FmodRet,
    Newest,
}

impl Machine {
    /// The oldest verifier, and the other way to attach.
    pub const USUAL: [Self; 2] = [Self::V6_1, Self::FmodRet];

    pub fn guest(self) -> Guest {
        match self {
            Self::V6_1 => Guest::new(Series::V6_1),
            Self::V6_12 => Guest::new(Series::V6_12),
            Self::FmodRet => Guest { append: "lsm=landlock".into(), ..Guest::new(Series::V6_12) },
            Self::Newest => Guest::new(Series::Newest),
        }
    }

    fn name(self) -> String {
        self.to_possible_value().expect("none is skipped").get_name().to_owned()
    }
}

pub fn run(plan: &Plan, scope: &Scope, build: &Build) -> Result<()> {
    step("Testing in guests");
    let (mut on_ebpf, mut on_seccomp) = (Vec::new(), Vec::new());
    for planned in select::suites(plan, scope, build)? {
        on_ebpf.push(planned.on_ebpf(scope)?);
        on_seccomp.push(planned.on_oldest_seccomp(scope)?);
    }
    let own = |machine: &Machine| if *machine == Machine::V6_1 { on_seccomp.clone() } else { Vec::new() };
    let mut shares: Vec<_> = scope.machines.iter().map(own).collect();
    divide(&on_ebpf, &mut shares, |batch| !scope.divided || scope.whole && batch.planned.suite.every_guest);
    // The small suites come first, so that most faults show early.
    shares.iter_mut().for_each(|share| share.sort_by_key(|batch| batch.chosen.len()));

    // The races need two CPUs, however few the host has.
    let cpus = (thread::available_parallelism()?.get() / shares.len()).clamp(2, 8).try_into()?;
    let busy = scope.machines.iter().zip(&shares).filter(|(_, share)| count(share) > 0);
    thread::scope(|threads| {
        let guests: Vec<_> =
            busy.map(|(machine, share)| threads.spawn(move || test_in(*machine, cpus, share, scope))).collect();
        super::all_passed(guests.into_iter().map(|guest| guest.join().expect("a guest's thread does not panic")))
    })
}

/// Deals out each batch's tests in turn, like cards, unless every share is to have them all.
fn divide<'a>(batches: &[Batch<'a>], shares: &mut [Vec<Batch<'a>>], is_common: impl Fn(&Batch) -> bool) {
    let (hands, mut dealt) = (shares.len(), 0);
    for batch in batches {
        for (hand, share) in shares.iter_mut().enumerate() {
            let mut next = (dealt..).map(|card| card % hands);
            share.push(batch.only(|_| is_common(batch) || next.next() == Some(hand)));
        }
        dealt += batch.chosen.len();
    }
}

fn count(share: &[Batch]) -> usize {
    share.iter().map(|batch| batch.chosen.len()).sum()
}

fn test_in(machine: Machine, cpus: u8, share: &[Batch], scope: &Scope) -> Result<()> {
    let timeout = scope.timeout.unwrap_or(Guest::TIMEOUT + TIME_FOR_A_TEST * count(share).try_into()?);
    let guest =
        Guest { syshold: Some(scope.guest_syshold()), cpus, has_priority: scope.whole, timeout, ..machine.guest() };
    // It is too long for an argument.
    let mut file = tempfile::NamedTempFile::new_in(target())?;
    file.write_all(&script::write(share, &scope.guest_env))?;
    let command = ["sh".as_ref(), file.path().as_os_str()];
    let status = labelled(&machine.name(), |mut stdout, mut stderr| guest.run(&command, &mut stdout, &mut stderr))?;
    ensure!(status == 0, "tests failed in the {} guest", machine.name());
    Ok(())
}

#[cfg(test)]
mod tests {
    use syshold_tests::Backend;

    use super::*;
    use crate::test::{build::Program, select::Planned};

    #[test]
    fn a_common_test_is_in_every_share_and_any_other_in_one() {
        let program = Program { name: "suite".into(), path: "".into(), is_library: false, directory: "".into() };
        let planned = Planned { program: &program, suite: &Default::default() };
        let batch = |names: &str| Batch {
            planned,
            backend: Backend::Ebpf,
            all: Default::default(),
            chosen: names.split(' ').map(String::from).collect(),
        };
        let mut shares = [Vec::new(), Vec::new()];
        divide(&[batch("a b c"), batch("d"), batch("common")], &mut shares, |batch| batch.chosen.contains("common"));
        let names = shares.map(|share| Vec::from_iter(share.into_iter().flat_map(|batch| batch.chosen)).join(" "));
        assert_eq!(names, ["a c common", "b d common"]);
    }
}
