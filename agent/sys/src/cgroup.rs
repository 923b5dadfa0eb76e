//! Limits on memory, CPU and processes, as a cgroup's files take them.

use std::{
    fs::{self, OpenOptions},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

const CPU_PERIOD_MICROS: u64 = 100_000;
/// The kernel takes no smaller quota.
const LEAST_CPU_MICROS: u64 = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// In bytes.
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    /// Threads count too.
    pub processes: Option<u64>,
}

impl Limits {
    /// Each limit that is set, as its controller and the value of that controller's `max` file.
    fn settings(&self) -> impl Iterator<Item = (&'static str, String)> {
        let quota = |cpus: f64| ((cpus * CPU_PERIOD_MICROS as f64) as u64).max(LEAST_CPU_MICROS);
        [
            self.memory.map(|bytes| ("memory", bytes.to_string())),
            self.cpus.map(|cpus| ("cpu", format!("{} {CPU_PERIOD_MICROS}", quota(cpus)))),
            self.processes.map(|count| ("pids", count.to_string())),
        ]
        .into_iter()
        .flatten()
    }

    /// Those that a cgroup has itself.
    pub fn read_from(cgroup: &Path) -> Result<Self> {
        let limit = |controller: &str| {
            let file = cgroup.join(format!("{controller}.max"));
            read_limit(&file).with_context(|| format!("cannot read the limit in {}", file.display()))
        };
        Ok(Self {
            memory: limit("memory")?.map(|(bytes, _)| bytes),
            cpus: limit("cpu")?.map(|(quota, period)| quota as f64 / period as f64),
            processes: limit("pids")?.map(|(count, _)| count),
        })
    }

    pub fn lower_of(self, other: Self) -> Self {
        Self {
            memory: self.memory.into_iter().chain(other.memory).min(),
            cpus: self.cpus.into_iter().chain(other.cpus).reduce(f64::min),
            processes: self.processes.into_iter().chain(other.processes).min(),
        }
    }

    pub fn controllers(&self) -> Vec<&'static str> {
        self.settings().map(|(controller, _)| controller).collect()
    }

    /// Puts the limits on a cgroup whose parent has enabled their controllers.
    pub fn write_to(&self, cgroup: &Path) -> Result<()> {
        for (controller, value) in self.settings() {
            set(&cgroup.join(format!("{controller}.max")), &value).with_context(|| {
                format!("cannot enforce a limit with the `{controller}` controller of {}", cgroup.display())
            })?;
        }
        if self.memory.is_some() {
            // Stop the whole sandbox, so that a build does not limp on without one of its processes.
            set(&cgroup.join("memory.oom.group"), "1").context("cannot set memory.oom.group")?;
            match set(&cgroup.join("memory.swap.max"), "0") {
                // A kernel without swap has no such file.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => result.context("cannot keep the sandbox out of swap")?,
            }
        }
        Ok(())
    }
}

/// The amount in a `max` file, and the period that it is for, which is 1 unless the file names one.
fn read_limit(file: &Path) -> Result<Option<(u64, u64)>> {
    let text = match fs::read_to_string(file) {
        // The controller is not enabled.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text?,
    };
    match text.trim_end().split_once(' ').unwrap_or((text.trim_end(), "1")) {
        ("max", _) => Ok(None),
        (amount, period) => Ok(Some((amount.parse()?, period.parse()?))),
    }
}

/// Writes to one of a cgroup's files.
pub fn set(file: &Path, value: &str) -> io::Result<()> {
    OpenOptions::new().write(true).open(file)?.write_all(value.as_bytes())
}

/// Where cgroup2 is mounted, which on a hybrid host is not `/sys/fs/cgroup`.
pub fn cgroup2_mount() -> Result<PathBuf> {
    let mounts: Vec<u8> = fs::read("/proc/self/mounts").context("cannot read /proc/self/mounts")?;
    let mount_point = |line: &str| match line.split(' ').collect::<Vec<&str>>()[..] {
        [_, path, "cgroup2", ..] => Some(PathBuf::from(path)),
        _ => None,
    };
    (String::from_utf8_lossy(&mounts).lines().find_map(mount_point))
        .context("cgroup2 is not mounted; mount it with `mount -t cgroup2 none /sys/fs/cgroup`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_become_controller_settings() {
        let limits = Limits { memory: Some(4096), cpus: Some(1.5), processes: Some(7) };
        let settings: Vec<_> = limits.settings().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(settings, ["memory=4096", "cpu=150000 100000", "pids=7"]);
    }

    #[test]
    fn each_limit_is_the_lower_of_a_cgroups_and_the_policys() {
        let cgroup = tempfile::tempdir().unwrap();
        for (file, value) in [("memory.max", "4096\n"), ("cpu.max", "50000 100000\n"), ("pids.max", "max\n")] {
            fs::write(cgroup.path().join(file), value).unwrap();
        }
        let policys = Limits { memory: Some(8192), cpus: None, processes: Some(7) };
        let lower = policys.lower_of(Limits::read_from(cgroup.path()).unwrap());
        assert_eq!(lower, Limits { memory: Some(4096), cpus: Some(0.5), processes: Some(7) });
    }

    #[test]
    fn a_limit_that_cannot_be_read_is_not_taken_for_none() {
        let cgroup = tempfile::tempdir().unwrap();
        assert_eq!(Limits::read_from(cgroup.path()).unwrap(), Limits::default());
        fs::write(cgroup.path().join("pids.max"), "").unwrap();
        assert!(Limits::read_from(cgroup.path()).unwrap_err().to_string().ends_with("pids.max"));
        fs::create_dir(cgroup.path().join("memory.max")).unwrap();
        assert!(Limits::read_from(cgroup.path()).unwrap_err().to_string().ends_with("memory.max"));
    }

    #[test]
    fn a_limit_without_its_controller_is_an_error() {
        let cgroup = tempfile::tempdir().unwrap();
        let error = Limits { processes: Some(7), ..Limits::default() }.write_to(cgroup.path()).unwrap_err();
        assert!(error.to_string().contains("`pids` controller"), "{error}");
    }
}
