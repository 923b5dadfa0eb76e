//! A Bloom filter of file names that a hook can ask with no loop. It errs only towards a match, and user space checks
//! each match against the real patterns.

use bytemuck::{Pod, Zeroable};

bitflags::bitflags! {
    /// Why a name is watched.
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
    pub struct Class: u8 {
        const CREATE = 1 << 0;
        const EXEC = 1 << 1;
        /// An interpreter that opens only code.
        const SHELL = 1 << 2;
        const INTERPRETER = 1 << 3;
        const CODE = 1 << 4;
        const PINNED = 1 << 5;
        const SECRET = 1 << 6;
        /// A coding agent, whose commands begin steps.
        const AGENT = 1 << 7;
    }
}

/// As much of a file name as the filter looks at.
#[derive(Clone, Copy)]
pub struct Name {
    /// The first byte is the lowest.
    head: u64,
    /// The last byte is the highest.
    tail: u64,
    length: u64,
}

/// How many bytes of a pattern's start or end are compared.
const AFFIX: u64 = 4;

impl Name {
    /// From the first and the last `min(length, 8)` bytes, each as a little-endian number.
    #[inline(always)]
    pub fn from_ends(head: u64, tail: u64, length: u64) -> Self {
        Self { head, tail: tail.wrapping_shl(8 * (8 - length.min(8)) as u32), length }
    }

    pub fn of(name: &[u8]) -> Self {
        let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word: u64, &byte| word << 8 | u64::from(byte));
        let size: usize = name.len().min(8);
        Self::from_ends(word(&name[..size]), word(&name[name.len() - size..]), name.len() as u64)
    }

    /// Whether a program that is invoked by this name goes by its first argument instead. BusyBox starts each of its
    /// applets, and so its shell, as `/proc/self/exe`.
    #[inline(always)]
    pub fn yields_to_title(self) -> bool {
        self.length == 3 && self.head == u64::from_le_bytes(*b"exe\0\0\0\0\0")
    }

    /// Equal for equal names.
    #[inline(always)]
    pub fn signature(self) -> u64 {
        mix(mix(self.head ^ self.length) ^ self.tail)
    }

    #[inline(always)]
    fn start(self, bytes: u64) -> u64 {
        mix(self.head & ((1 << (8 * bytes)) - 1) | bytes << 40)
    }

    #[inline(always)]
    fn end(self, bytes: u64) -> u64 {
        mix(self.tail >> (64 - 8 * bytes) | bytes << 48)
    }
}

#[inline(always)]
fn mix(word: u64) -> u64 {
    let product: u64 = word.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ product >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

const CELLS: usize = 4096;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Filter([Class; CELLS]);

impl Filter {
    pub fn add_exact(&mut self, name: &[u8], class: Class) {
        self.add(Name::of(name).signature(), class);
    }

    /// Adds every name with this start and this end.
    pub fn add_around(&mut self, head: &[u8], tail: &[u8], class: Class) {
        let bytes: u64 = (head.len().max(tail.len()) as u64).min(AFFIX);
        match bytes {
            0 => self.0.iter_mut().for_each(|cell| cell.insert(class)),
            _ if head.len() > tail.len() => self.add(Name::of(head).start(bytes), class),
            _ => self.add(Name::of(tail).end(bytes), class),
        }
    }

    #[inline(always)]
    pub fn classify(&self, name: Name) -> Class {
        let affixes = |bytes: u64| self.probe(name.start(bytes)) | self.probe(name.end(bytes));
        self.probe(name.signature()) | affixes(1) | affixes(2) | affixes(3) | affixes(AFFIX)
    }

    fn add(&mut self, hash: u64, class: Class) {
        cells(hash).into_iter().for_each(|cell| self.0[cell].insert(class));
    }

    #[inline(always)]
    fn probe(&self, hash: u64) -> Class {
        let [first, second, third]: [usize; 3] = cells(hash);
        self.0[first] & self.0[second] & self.0[third]
    }
}

#[inline(always)]
fn cells(hash: u64) -> [usize; 3] {
    [(hash >> 52) as usize, (hash >> 40) as usize % CELLS, (hash >> 28) as usize % CELLS]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter() -> Filter {
        let mut filter = Filter::zeroed();
        filter.add_exact(b"package.json", Class::CODE);
        filter.add_exact(b"sh", Class::SHELL);
        filter.add_around(b".env", b"", Class::SECRET);
        filter.add_around(b"", b".t", Class::CODE);
        filter.add_around(b"id_", b".secret", Class::SECRET);
        filter
    }

    #[test]
    fn every_name_that_a_pattern_covers_matches() {
        for (name, class) in [
            ("package.json", Class::CODE),
            ("sh", Class::SHELL),
            (".env", Class::SECRET),
            (".env.production.local", Class::SECRET),
            (".t", Class::CODE),
            ("a-rather-long-name.t", Class::CODE),
            ("id_one.secret", Class::SECRET),
        ] {
            assert_eq!(filter().classify(Name::of(name.as_bytes())), class, "{name}");
        }
    }

    #[test]
    fn other_names_do_not() {
        for name in ["", "s", "ssh", "main.c", "package.jso", "env", "a.txt"] {
            assert_eq!(filter().classify(Name::of(name.as_bytes())), Class::empty(), "{name}");
        }
    }

    #[test]
    fn an_empty_pattern_covers_every_name() {
        let mut filter = Filter::zeroed();
        filter.add_around(b"", b"", Class::EXEC);
        assert_eq!(filter.classify(Name::of(b"anything")), Class::EXEC);
    }
}
