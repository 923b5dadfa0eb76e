//! arm64. CI builds and lints for it; `--whole` also runs the enforcement cases in its guests, and tries its packages.

use std::{io::Write, thread, time::Duration};

use anyhow::{Context, Result, ensure};

use super::{build::Build, guests::Machine, output::labelled, script};
use crate::{
    arch::Arch,
    cargo::{Profile, target},
    cores,
    cross::Cross,
    host::{quote, step},
    package,
    vm::Guest,
};

const TIMEOUT: Duration = Duration::from_hours(3);

/// Each is a function of `arm64.sh`, and its guest. Debian's 6.1 cannot attach the hooks on arm64, and its 6.12 can.
pub fn jobs() -> [(&'static str, Guest); 3] {
    let syshold = Cross { arch: Arch::Arm64, profile: Profile::Release }.syshold();
    let jobs = [("arm_seccomp", Machine::FmodRet), ("arm_ebpf", Machine::V6_12), ("arm_oldest", Machine::V6_1)];
    jobs.map(|(job, machine)| {
        (
            job,
            Guest {
                arch: Arch::Arm64,
                syshold: Some(syshold.clone()),
                has_priority: true,
                timeout: TIMEOUT,
                ..machine.guest()
            },
        )
    })
}

pub fn build() -> Result<Build> {
    step("Building for arm64");
    let mut cargo = Cross { arch: Arch::Arm64, profile: Profile::Debug }.cargo()?;
    // These two have large dependencies, and nothing that depends on the architecture.
    cargo.args(["--workspace", "--exclude", "syshold-kube", "--exclude", "syshold-fuzz"]);
    cargo.args(["--features", "syshold-vm-tests/in-guest"]).env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver");
    let build = Build::with(cargo)?;
    build.check_lints().map(|()| build)
}

pub fn test(build: &Build) -> Result<()> {
    let packages = cores::with_one(|| package::build(Arch::Arm64))?;
    let mut file = tempfile::NamedTempFile::new_in(target())?;
    let unit = build.library_tests("syshold").context("syshold's unit tests were not built")?;
    for (name, program) in
        [("CASES", &build.suites["cases"]), ("DIFFERENTIAL", &build.suites["differential"]), ("UNIT", unit)]
    {
        file.write_all(&[name.as_bytes(), b"=", &quote(&program.path), b"\n"].concat())?;
    }
    write!(file, "{}{}", script::FUNCTIONS, include_str!("arm64.sh"))?;

    let run = |(job, guest): (&str, Guest)| {
        let command = ["sh".as_ref(), file.path().as_os_str(), job.as_ref()];
        let status = labelled(job, |mut stdout, mut stderr| guest.run(&command, &mut stdout, &mut stderr))?;
        ensure!(status == 0, "tests failed in the guest {job}");
        Ok(())
    };
    let outcomes: Vec<_> = thread::scope(|threads| {
        let running = jobs().map(|job| threads.spawn(move || run(job)));
        running.into_iter().map(|guest| guest.join().expect("a guest's thread does not panic")).collect()
    });
    super::all_passed(outcomes.into_iter().chain([package::check(&packages)]))
}
