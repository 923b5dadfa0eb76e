//! What is measured. `bench.toml` describes the format.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Ebpf,
    Seccomp,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ebpf => "ebpf",
            Self::Seccomp => "seccomp",
        }
    }
}

/// What a row's work runs under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    Bare,
    Syshold,
    /// syshold, with this much work in place of the row's.
    Smaller(u32),
    /// No sandbox, with that much.
    SmallerBare(u32),
    Floor,
    MinimalGate,
    Bubblewrap,
    Sandlock,
    SandboxRuntime,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    pub id: String,
    pub title: String,
    pub setup: Option<String>,
    pub reset: Option<String>,
    pub before: Option<String>,
    pub work: String,
    pub goal: BTreeMap<Backend, f64>,
    /// For a back end that is here, the goal is a multiple of this contender's ratio.
    #[serde(default)]
    pub times: BTreeMap<Backend, Contender>,
    against: Option<Contender>,
    #[serde(default)]
    pub n: u32,
    #[serde(default)]
    pub outside: bool,
    #[serde(default)]
    pub flags: Vec<String>,
    pub policy: Option<String>,
    #[serde(default)]
    pub peers: bool,
    #[serde(default)]
    slow: bool,
}

impl Row {
    pub fn baseline(&self) -> Contender {
        self.against.unwrap_or(Contender::Bare)
    }

    /// What a contender's cost is divided by.
    pub fn baseline_of(&self, contender: Contender) -> Contender {
        match (contender, self.baseline()) {
            (Contender::Bare, Contender::Smaller(n)) => Contender::SmallerBare(n),
            (_, baseline) => baseline,
        }
    }

    /// Those that the goal cannot do without.
    pub fn needs(&self, backend: Backend) -> Vec<Contender> {
        let measured = [Contender::Syshold].into_iter().chain(self.times.get(&backend).copied());
        let mut needed = Vec::new();
        for contender in measured.flat_map(|contender| [self.baseline_of(contender), contender]) {
            needed.extend((!needed.contains(&contender)).then_some(contender));
        }
        needed
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gauge {
    /// It needs Playwright and Chromium.
    #[serde(default)]
    pub browser: bool,
    pub id: String,
    pub title: String,
    pub goal: f64,
    pub script: String,
}

#[derive(Deserialize)]
pub struct Selection {
    #[serde(rename = "row")]
    pub rows: Vec<Row>,
    #[serde(rename = "gauge")]
    pub gauges: Vec<Gauge>,
}

/// The rows and gauges with these ids, or all but the slow ones.
pub fn select(ids: &[String]) -> Result<Selection> {
    let Selection { mut rows, mut gauges } =
        toml::from_str(include_str!("../../bench.toml")).context("bench.toml is invalid")?;
    let known: Vec<&str> = rows.iter().map(|row| &*row.id).chain(gauges.iter().map(|gauge| &*gauge.id)).collect();
    for id in ids {
        ensure!(known.contains(&id.as_str()), "there is no row `{id}`; the rows are {}", known.join(", "));
    }
    rows.retain(|row| if ids.is_empty() { !row.slow } else { ids.contains(&row.id) });
    gauges.retain(|gauge| ids.is_empty() || ids.contains(&gauge.id));
    Ok(Selection { rows, gauges })
}

/// One finding, as a line of JSON from the process that measures to the one that reports.
#[derive(Deserialize, Serialize)]
pub enum Finding {
    /// Nanoseconds, or guest instructions.
    Sample {
        backend: Backend,
        row: String,
        contender: Contender,
        cost: u64,
    },
    Reading {
        gauge: String,
        value: f64,
    },
    Resident {
        backend: Backend,
        what: String,
        kibibytes: u64,
    },
    /// A row or a gauge could not be measured. The others still are.
    Failure(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_rows_run_only_when_named() {
        assert!(select(&[]).unwrap().rows.iter().all(|row| row.id != "many-files"));
        assert_eq!(select(&["many-files".into()]).unwrap().rows.len(), 1);
    }

    #[test]
    fn an_unknown_row_lists_the_known_ones() {
        assert!(select(&["nothing".into()]).err().unwrap().to_string().contains("fork-exec"));
    }
}
