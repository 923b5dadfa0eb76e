//! The names that the sandbox has looked up, and the placeholder addresses that stand for them.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use crate::sync::lock;

/// How many names one sandbox may look up. A placeholder is never used again for another name.
pub const LIMIT: usize = 100_000;
/// In 198.18.0.0/15, which is set aside for benchmarks.
const FIRST_V4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const FIRST_V6: Ipv6Addr = Ipv6Addr::new(0xfd73, 0x7973, 0x686f, 0, 0, 0, 0, 1);
/// How long after an answer a library may still be sorting it.
const PROBE_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

#[derive(Default)]
pub struct Names(Mutex<Table>);

#[derive(Default)]
struct Table {
    entries: Vec<Entry>,
    numbers: HashMap<String, usize>,
    refused: u64,
    has_told: bool,
}

struct Entry {
    name: String,
    is_allowed: bool,
    answered: Instant,
    /// Recent answers, and the probes that have followed them, by [`Family`].
    answers: [u32; 2],
    probes: [u32; 2],
}

impl Names {
    /// None past the limit.
    pub fn placeholder(&self, name: &str, family: Family) -> Option<IpAddr> {
        let table: &mut Table = &mut self.table();
        let number: usize = match table.numbers.get(name) {
            Some(&number) => number,
            None if table.entries.len() == LIMIT => {
                table.refused += 1;
                return None;
            }
            None => {
                let (name, answered): (String, Instant) = (name.to_owned(), Instant::now());
                table.numbers.insert(name.clone(), table.entries.len());
                table.entries.push(Entry { name, is_allowed: false, answered, answers: [0; 2], probes: [0; 2] });
                table.entries.len() - 1
            }
        };
        let entry: &mut Entry = &mut table.entries[number];
        if entry.answered.elapsed() > PROBE_TIME {
            (entry.answers, entry.probes) = Default::default();
        }
        entry.answered = Instant::now();
        entry.answers[family as usize] = entry.answers[family as usize].saturating_add(1);
        Some(match family {
            Family::V4 => Ipv4Addr::from_bits(FIRST_V4.to_bits() + number as u32).into(),
            Family::V6 => Ipv6Addr::from_bits(FIRST_V6.to_bits() + number as u128).into(),
        })
    }

    pub fn name_of(&self, ip: IpAddr) -> Option<String> {
        Some(self.table().entries.get(number(ip)?.0)?.name.clone())
    }

    /// Whether a UDP connect to this placeholder is only a probe.
    ///
    /// A library that has been given addresses of both families sorts them (RFC 6724), and to that end connects a UDP
    /// socket to each and sends nothing. So each pair of answers accounts for one such connect to each placeholder.
    pub fn take_probe(&self, ip: IpAddr) -> bool {
        let table: &mut Table = &mut self.table();
        let Some((entry, family)) = number(ip).and_then(|(at, family)| Some((table.entries.get_mut(at)?, family)))
        else {
            return false;
        };
        let pairs: u32 = entry.answers[0].min(entry.answers[1]);
        let is_probe: bool = entry.answered.elapsed() <= PROBE_TIME && entry.probes[family as usize] < pairs;
        entry.probes[family as usize] += u32::from(is_probe);
        is_probe
    }

    /// Says that a connection to this name has been allowed.
    pub fn allow(&self, name: &str) {
        let table: &mut Table = &mut self.table();
        if let Some(&number) = table.numbers.get(name) {
            table.entries[number].is_allowed = true;
        }
    }

    pub fn is_allowed(&self, name: &str) -> bool {
        let table: &Table = &self.table();
        table.numbers.get(name).is_some_and(|&number| table.entries[number].is_allowed)
    }

    /// Says, once, that lookups have begun to fail.
    pub fn take_note(&self) -> Option<String> {
        let table: &mut Table = &mut self.table();
        (table.refused > 0 && !std::mem::replace(&mut table.has_told, true))
            .then(|| format!("the sandbox has looked up {LIMIT} names, which is the limit; lookups of new names fail"))
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.0)
    }
}

/// Whether the address is kept for a name, given out or not.
pub fn is_placeholder(ip: IpAddr) -> bool {
    number(ip).is_some_and(|(number, _)| number < LIMIT)
}

fn number(ip: IpAddr) -> Option<(usize, Family)> {
    Some(match ip.to_canonical() {
        IpAddr::V4(ip) => (ip.to_bits().checked_sub(FIRST_V4.to_bits())?.try_into().ok()?, Family::V4),
        IpAddr::V6(ip) => (ip.to_bits().checked_sub(FIRST_V6.to_bits())?.try_into().ok()?, Family::V6),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_new_names_fail_and_old_ones_keep_their_address() {
        let names = Names::default();
        let last = (0..LIMIT).map(|n| names.placeholder(&format!("n{n}.test"), Family::V4).unwrap()).reduce(|_, ip| ip);
        assert!("198.18.0.0/15".parse::<ipnet::IpNet>().unwrap().contains(&last.unwrap()));
        assert_eq!(names.take_note(), None);
        assert_eq!(names.placeholder("more.test", Family::V6), None);
        assert_eq!(names.name_of(names.placeholder("n7.test", Family::V6).unwrap()).unwrap(), "n7.test");
        assert!(names.take_note().unwrap().contains("100000 names"));
        assert_eq!(names.take_note(), None);
    }

    #[test]
    fn only_a_pair_of_answers_is_probed() {
        let names = Names::default();
        let v4 = names.placeholder("a.test", Family::V4).unwrap();
        assert!(!names.take_probe(v4));
        let v6 = names.placeholder("a.test", Family::V6).unwrap();
        assert_eq!([v4, v6, v4, v6].map(|ip| names.take_probe(ip)), [true, true, false, false]);
    }
}
