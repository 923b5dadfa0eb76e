//! For tests: `docs/syscalls.md`, the account of every system call, beside the kernel's own tables.

use std::{collections::BTreeSet, ffi::c_long};

use syscalls::{aarch64, x86_64};

use super::refusals::NEWEST_CALL;

pub const PAGE: &str = include_str!("../../../docs/syscalls.md");

/// An architecture's calls in Linux 6.12.
pub fn table(architecture: &str) -> Vec<(&'static str, c_long)> {
    // The crate also gives arm64 the numbers that only 32-bit architectures use, and another name for one call.
    let is_64_bit = |call: &aarch64::Sysno| !(403..424).contains(&call.id());
    let name = |call: aarch64::Sysno| if call == aarch64::Sysno::fstatat { "newfstatat" } else { call.name() };
    let mut calls: Vec<_> = match architecture {
        "x86_64" => x86_64::Sysno::iter().map(|call| (call.name(), call.id().into())).collect(),
        _ => aarch64::Sysno::iter().filter(is_64_bit).map(|call| (name(call), call.id().into())).collect(),
    };
    // `uprobe` came later, into a gap.
    calls.retain(|&(name, number)| number <= NEWEST_CALL && name != "uprobe");
    calls
}

/// `None` if this architecture lacks the call.
pub fn number(name: &str) -> Option<c_long> {
    table(std::env::consts::ARCH).into_iter().find(|call| call.0 == name).map(|call| call.1)
}

pub struct Listed {
    pub name: &'static str,
    pub has_dagger: bool,
    pub only_on_x86: bool,
}

/// The calls that a part of the page lists: in a table's first column, or in a paragraph of names.
pub fn listed(text: &'static str) -> Vec<Listed> {
    let lists = text.lines().filter_map(|line| line.trim_start_matches("| ").split(" |").next());
    let items = lists.filter(|list| list.starts_with('`')).flat_map(|list| list.split(','));
    let read = |item: &'static str| {
        let (name, marks) = item.trim().strip_prefix('`')?.split_once('`')?;
        Some(Listed { name, has_dagger: marks.contains('†'), only_on_x86: marks.contains('ˣ') })
    };
    items.filter_map(read).collect()
}

/// The numbers, on this architecture, of the calls in a section.
pub fn section(title: &str) -> BTreeSet<c_long> {
    let text = PAGE.split("\n## ").find(|section| section.starts_with(title)).unwrap();
    listed(text).iter().filter_map(|call| number(call.name)).collect()
}

#[test]
fn the_docs_account_for_every_call_of_each_architecture_once() {
    for architecture in ["x86_64", "aarch64"] {
        let applies = |call: &Listed| !call.only_on_x86 || architecture == "x86_64";
        let mut listed = Vec::from_iter(listed(PAGE).into_iter().filter(applies).map(|call| call.name));
        let mut known = Vec::from_iter(table(architecture).into_iter().map(|call| call.0));
        listed.sort();
        known.sort();
        assert_eq!(listed, known, "{architecture}");
    }
}
