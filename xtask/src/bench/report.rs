//! Turns samples into ratios, and ratios into Markdown.

use super::rows::{Backend, Contender, Finding, Gauge, Row};

const PEERS: [(Contender, &str); 5] = [
    (Contender::Floor, "the floor alone"),
    (Contender::MinimalGate, "the minimal gate"),
    (Contender::Bubblewrap, "bubblewrap"),
    (Contender::Sandlock, "sandlock"),
    (Contender::SandboxRuntime, "sandbox-runtime"),
];

pub struct Report {
    pub rows: Vec<Row>,
    pub gauges: Vec<Gauge>,
    pub findings: Vec<Finding>,
}

/// The quartiles of a contender's samples, each divided by the baseline's median.
#[derive(Debug, PartialEq)]
pub struct Ratio {
    pub low: f64,
    pub median: f64,
    pub high: f64,
    samples: usize,
}

impl Report {
    pub fn ratio(&self, row: &Row, backend: Backend, contender: Contender) -> Option<Ratio> {
        let baseline: f64 = quantile(&self.costs(row, backend, row.baseline_of(contender)), 0.5)?;
        let costs: Vec<f64> = self.costs(row, backend, contender);
        let at = |share: f64| Some(quantile(&costs, share)? / baseline);
        Some(Ratio { low: at(0.25)?, median: at(0.5)?, high: at(0.75)?, samples: costs.len() })
    }

    pub fn tables(&self) -> String {
        [self.against_goals(), self.beside_peers(), self.readings(), self.memory()]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("\n")
    }

    fn against_goals(&self) -> Option<String> {
        let head: [&str; 7] = ["Work", "eBPF", "Goal", "Baseline, M instructions", "seccomp", "Goal", "Baseline, ms"];
        let cells = |row: &Row, backend: Backend| -> Option<[String; 3]> {
            let (ratio, goal): (Ratio, f64) = (self.ratio(row, backend, Contender::Syshold)?, row.goal[&backend]);
            let (figure, goal_text) = match row.times.get(&backend) {
                None => (ratio.median, goal.to_string()),
                Some(&limit) => {
                    let name = PEERS.iter().find(|peer| peer.0 == limit).map_or("the bare load", |peer| peer.1);
                    let figure = ratio.median / self.ratio(row, backend, limit)?.median;
                    (figure, format!("{goal}x {name}: {figure:.2}"))
                }
            };
            let missed: &str = if (figure * 100.0).round() > (goal * 100.0).round() { ", **missed**" } else { "" };
            let baseline: f64 = quantile(&self.costs(row, backend, row.baseline()), 0.5)? / 1e6;
            Some([ratio.cell(), format!("{goal_text}{missed}"), format!("{baseline:.0}")])
        };
        let line = |row: &Row| {
            let both = [Backend::Ebpf, Backend::Seccomp].map(|backend| cells(row, backend).unwrap_or_default());
            [row.title.clone()].into_iter().chain(both.concat()).collect()
        };
        table(&head, self.rows.iter().map(line))
    }

    fn beside_peers(&self) -> Option<String> {
        let ran = |peer: Contender| self.rows.iter().any(|row| self.ratio(row, Backend::Seccomp, peer).is_some());
        let peers = PEERS.into_iter().filter(|&(peer, _)| ran(peer));
        let (contenders, names): (Vec<Contender>, Vec<&str>) =
            [(Contender::Syshold, "syshold, seccomp")].into_iter().chain(peers).unzip();
        let line = |row: &Row| {
            let cell = |&one: &Contender| self.ratio(row, Backend::Seccomp, one).map(|ratio| ratio.cell());
            [row.title.clone()].into_iter().chain(contenders.iter().map(cell).map(Option::unwrap_or_default)).collect()
        };
        table(&[&["Wall time"], names.as_slice()].concat(), self.rows.iter().filter(|row| row.peers).map(line))
    }

    fn readings(&self) -> Option<String> {
        let line = |finding: &Finding| {
            let Finding::Reading { gauge, value } = finding else { return None };
            let Gauge { title, goal, .. } = self.gauges.iter().find(|known| known.id == *gauge)?;
            let missed = if (value * 1000.0).round() > goal * 1000.0 { ", **missed**" } else { "" };
            Some(vec![title.clone(), format!("{value:.3}"), format!("{goal}{missed}")])
        };
        table(&["Gauge", "seccomp", "Goal"], self.findings.iter().filter_map(line))
    }

    fn memory(&self) -> Option<String> {
        let line = |(wanted, name): (Backend, &str)| {
            let sizes = self.findings.iter().filter_map(|finding| match finding {
                Finding::Resident { backend, what, kibibytes } if (*backend, &**what) == (wanted, name) => {
                    Some(*kibibytes)
                }
                _ => None,
            });
            let size: Option<String> = sizes.max().map(|kibibytes| format!("{:.1}", kibibytes as f64 / 1024.0));
            vec![format!("{name}, {}", wanted.name()), size.unwrap_or_default()]
        };
        let on_ebpf =
            ["maps with no sandbox", "maps with a sandbox", "daemon", "supervisor"].map(|it| (Backend::Ebpf, it));
        table(&["Memory", "MiB"], on_ebpf.into_iter().chain([(Backend::Seccomp, "supervisor")]).map(line))
    }

    /// In ascending order.
    fn costs(&self, of: &Row, on: Backend, under: Contender) -> Vec<f64> {
        let matching = self.findings.iter().filter_map(|finding| match finding {
            Finding::Sample { backend, row, contender, cost } if (*backend, row, *contender) == (on, &of.id, under) => {
                Some(*cost as f64)
            }
            _ => None,
        });
        let mut costs: Vec<f64> = matching.collect();
        costs.sort_by(f64::total_cmp);
        costs
    }
}

impl Ratio {
    fn cell(&self) -> String {
        match self {
            Self { median, samples: 1, .. } => format!("{median:.2}"),
            Self { low, median, high, .. } => format!("{median:.2} ({low:.2}-{high:.2})"),
        }
    }
}

/// Interpolates between sorted values.
fn quantile(sorted: &[f64], share: f64) -> Option<f64> {
    let position: f64 = sorted.len().checked_sub(1)? as f64 * share;
    let (below, above): (f64, f64) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    Some(below + (above - below) * position.fract())
}

/// Leaves out lines that have only a title, and is `None` if that is all of them.
fn table(head: &[&str], lines: impl Iterator<Item = Vec<String>>) -> Option<String> {
    let filled = lines.filter(|cells| cells[1..].iter().any(|cell| !cell.is_empty()));
    let body: String = filled.map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    (!body.is_empty()).then(|| format!("| {} |\n|{}\n{body}", head.join(" | "), "---|".repeat(head.len())))
}

#[cfg(test)]
mod tests {
    use super::{super::rows::select, *};

    fn tables(bare: &[u64], syshold: &[u64]) -> String {
        let sample = |contender, millions: &u64| Finding::Sample {
            backend: Backend::Seccomp,
            row: "fork-exec".into(),
            contender,
            cost: millions * 1_000_000,
        };
        let mut findings: Vec<_> = bare.iter().map(|cost| sample(Contender::Bare, cost)).collect();
        findings.extend(syshold.iter().map(|cost| sample(Contender::Syshold, cost)));
        Report { rows: select(&[]).unwrap().rows, gauges: Vec::new(), findings }.tables()
    }

    #[test]
    fn a_cell_is_the_ratio_of_medians_with_its_quartiles() {
        let tables = tables(&[900, 90, 110, 50], &[130, 5000, 110, 120, 100]);
        assert!(tables.contains("| Fork and exec 1,000 times |  |  |  | 1.20 (1.10-1.30) | 1.3 | 100 |\n"), "{tables}");
        assert!(!tables.contains("bzip2"), "{tables}");
    }

    #[test]
    fn a_goal_can_be_a_multiple_of_another_contenders_ratio() {
        use Contender::*;
        let samples = [("grep", Bare, 10), ("grep", MinimalGate, 40), ("grep", Syshold, 48)].into_iter().chain(
            [(SmallerBare(10), 1), (Bare, 8), (Smaller(10), 3), (Syshold, 30)]
                .map(|(who, cost)| ("many-sandboxes", who, cost)),
        );
        let sample = |(row, contender, cost): (&str, _, _)| Finding::Sample {
            backend: Backend::Seccomp,
            row: row.into(),
            contender,
            cost,
        };
        let findings = samples.map(sample).collect();
        let tables = Report { rows: select(&[]).unwrap().rows, gauges: Vec::new(), findings }.tables();
        assert!(tables.contains("| 4.80 | 1.25x the minimal gate: 1.20 |"), "{tables}");
        assert!(tables.contains("| 10.00 | 1.1x the bare load: 1.25, **missed** |"), "{tables}");
    }

    #[test]
    fn a_missed_goal_says_so() {
        assert!(tables(&[100], &[131]).contains("| 1.31 | 1.3, **missed** |"));
    }
}
