//! How much is said of the floor's refusals. A program may meet thousands, so repeats and floods are only counted.

use std::{
    collections::{HashMap, HashSet},
    mem,
    time::{Duration, Instant},
};

/// After this long, a refusal is news again.
const MEMORY: Duration = Duration::from_mins(5);
/// The most refusals, and the most streams, that are remembered.
const KNOWN_LIMIT: usize = 4096;
/// So many lines come at once, and so many go to the stderr that one command's processes share.
const LINES: u32 = 10;
const LINE_INTERVAL: Duration = Duration::from_secs(10);
const RECORDS: u32 = 1000;
const RECORD_INTERVAL: Duration = Duration::from_secs(1);

pub struct Refusals {
    known: HashSet<String>,
    /// By the inode of a pipe or a socket.
    told: HashMap<u64, Vec<String>>,
    since: Instant,
    lines: Allowance,
    records: Allowance,
    unshown: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Notice {
    pub is_printed: bool,
    pub is_recorded: bool,
}

struct Allowance {
    burst: u32,
    interval: Duration,
    /// When all of the burst is there again.
    full_at: Instant,
}

impl Allowance {
    fn take(&mut self, now: Instant) -> bool {
        let full_at = self.full_at.max(now) + self.interval;
        let is_left = full_at <= now + self.interval * self.burst;
        if is_left {
            self.full_at = full_at;
        }
        is_left
    }
}

impl Refusals {
    pub fn new(now: Instant) -> Self {
        let lines = Allowance { burst: LINES, interval: LINE_INTERVAL, full_at: now };
        let records = Allowance { burst: RECORDS, interval: RECORD_INTERVAL, full_at: now };
        Self { known: HashSet::new(), told: HashMap::new(), since: now, lines, records, unshown: 0 }
    }

    /// `what` tells one refusal from another. A quiet one is never printed, and not missed.
    pub fn admit(&mut self, what: &str, is_quiet: bool, now: Instant) -> Notice {
        if now - self.since >= MEMORY || self.known.len().max(self.told.len()) >= KNOWN_LIMIT {
            (self.known, self.told, self.since) = (HashSet::new(), HashMap::new(), now);
        }
        let is_recorded = self.known.insert(what.to_owned()) && self.records.take(now);
        let is_printed = is_recorded && !is_quiet && self.lines.take(now);
        self.unshown += u64::from(!is_printed && !is_quiet);
        Notice { is_printed, is_recorded }
    }

    /// Whether to write a refusal to a stderr that somebody captures. Each command has its own, and has not read ours.
    pub fn is_news_to(&mut self, stream: u64, what: &str) -> bool {
        let told = self.told.entry(stream).or_default();
        let is_news = told.len() < LINES as usize && !told.iter().any(|earlier| earlier == what);
        told.extend(is_news.then(|| what.to_owned()));
        is_news
    }

    /// A line on what has been left out since the last call.
    pub fn take_count(&mut self) -> Option<String> {
        let count = mem::take(&mut self.unshown);
        (count > 0).then(|| format!("{count} more refusal(s) of the floor were counted and not printed"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_floods_are_counted_and_later_refusals_are_still_shown() {
        let start = Instant::now();
        let mut refusals = Refusals::new(start);
        let notices: Vec<_> = (0..3000).map(|path| refusals.admit(&(path / 2).to_string(), false, start)).collect();
        let count = |test: fn(&&Notice) -> bool| notices.iter().filter(test).count();
        assert_eq!([count(|notice| notice.is_printed), count(|notice| notice.is_recorded)], [10, 1000]);
        assert!(refusals.take_count().unwrap().starts_with("2990 more"));
        assert!(refusals.admit("new", false, start + LINE_INTERVAL).is_printed);
        assert!(!refusals.admit("0", false, start + MEMORY / 2).is_recorded);
        assert!(refusals.admit("0", false, start + MEMORY).is_printed);
    }

    #[test]
    fn each_captured_stream_hears_of_a_refusal_once() {
        let mut refusals = Refusals::new(Instant::now());
        assert_eq!([1, 1, 2].map(|stream| refusals.is_news_to(stream, "a")), [true, false, true]);
        assert_eq!((0..99).filter(|path| refusals.is_news_to(3, &path.to_string())).count(), 10);
    }
}
