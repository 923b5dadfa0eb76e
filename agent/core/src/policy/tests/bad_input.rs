//! An invalid policy names the file, the line and the mend.

use std::os::unix::fs::symlink;

use nix::{sys::stat::Mode, unistd::mkfifo};

use super::{Site, rule};
use crate::policy::Sources;

fn error(site: &Site, content: impl AsRef<[u8]>) -> String {
    format!("{:#}", site.load_named(site.write("bad.toml", content)).unwrap_err())
}

#[test]
fn an_error_shows_the_file_the_line_an_underline_and_the_mend() {
    let site = Site::new();
    let expected = format!(
        "invalid policy: unknown key `wirte`
 --> {}/bad.toml:4:1
  |
4 | wirte = [\"out\"]
  | ^^^^^
  |
  = help: did you mean `write`?",
        site.workspace.display()
    );
    assert_eq!(error(&site, "version = 1\n\n[files]\nwirte = [\"out\"]\n"), expected);
    assert_eq!(error(&site, "\u{feff}version = 1\r\n\r\n[files]\r\nwirte = [\"out\"]\r\n"), expected);
}

#[test]
fn each_mistake_has_its_line_and_its_mend() {
    let site = Site::new();
    let matcher = |line: &str| rule("r", "connect", "ask", line);
    for (body, line, mend) in [
        ("[files".to_owned(), 2, "`]`"),
        ("colour = 1".into(), 2, "unknown key `colour`"),
        ("version = 1".into(), 2, "keep only one"),
        ("extends = ['defualt']".into(), 2, "did you mean `default`?"),
        ("extends = ['./gone.toml']".into(), 2, "relative to this file"),
        ("backend = 'bpf'".into(), 2, "`ebpf`"),
        ("[rule]\nid = 'r'".into(), 2, "`[[rule]]`"),
        ("[files]\nread = ['/opt/*']".into(), 3, "name the directory"),
        ("[files]\nread = ['~bob']".into(), 3, "write `~/`"),
        ("[limits]\nmemory = 'lots'".into(), 3, "512MiB"),
        ("[limits]\ntime = '0s'".into(), 3, "at least"),
        ("[limits]\nprocesses = -1".into(), 3, "from 1 up"),
        ("[limits]\ncpus = nan".into(), 3, "0.01 or more"),
        ("[judge]\napi = 'openai'\nurl = 'localhost'\nmodel = 'm'".into(), 4, "`https://`"),
        ("[[rule]]\nid = 'r'\naction = 'read'".into(), 2, "add a line `tier = ...`"),
        (rule("r", "delet", "ask", ""), 4, "did you mean `delete`?"),
        (rule("r", "delete", "block", ""), 5, "`allow`, `keep`, `judge`, `ask`, `deny`"),
        (rule("r", "delete", "ask", "host = 'a.example'"), 2, "`connect` or `listen`"),
        (rule("r", "delete", "ask", "path = 'a/../b'"), 6, "write the whole path"),
        (rule("r", "delete", "ask", "path = '*.{a,b'"), 6, "close it"),
        (rule("r", "delete", "ask", "path = []"), 2, "leave the key out"),
        (rule("r", "delete", "ask", "when = 'in_git'"), 6, "did you mean `in-git`?"),
        (rule("r", "delete", "ask", "when = 'own'\nunless = 'own'"), 2, "take it out"),
        (rule("r", "exec", "ask", "program = 'bin/tool'"), 6, "drop the directory"),
        (rule("r", "exec", "ask", "reason = \"\\u001b[2J\""), 6, "control character"),
        (matcher("") + &matcher(""), 7, "give this one another"),
        (matcher("host = 'https://a.example'"), 6, "name alone"),
        (matcher("host = 'a.example:443'"), 6, "in `port`"),
        (matcher("host = '10.0.*'"), 6, "10.0.0.0/8"),
        (matcher("port = 65536"), 6, "0 to 65535"),
        (matcher("port = '9-1'"), 6, "8000-8999"),
    ] {
        let error = error(&site, format!("version = 1\n{body}\n"));
        let is_whole = error.contains(&format!("bad.toml:{line}:")) && error.contains("help: ");
        assert!(is_whole && error.contains(mend), "{body}\n{error}");
    }
}

#[test]
fn a_missing_or_newer_version_is_named_before_any_unknown_key() {
    let site = Site::new();
    assert!(error(&site, "").contains("start the file with `version = 1`"));
    assert!(error(&site, "version = 2\n[future]\n").contains("does not read policies of version 2"));
}

#[test]
fn hostile_bytes_are_shown_escaped() {
    let site = Site::new();
    for content in [&b"version = 1\n\x1b[2J = 1"[..], b"version = 1\n\"\\u001b[2J\" = 1", b"version = 1\n\x1b\xff"] {
        let error = error(&site, content);
        assert!(error.contains("bad.toml:2:") && !error.contains('\x1b'), "{error}");
    }
}

#[test]
fn a_long_line_is_not_quoted_whole_and_deep_nesting_is_an_error() {
    let site = Site::new();
    for body in [format!("notify = {}", "[".repeat(100_000)), format!("constraints = ['{}']", "a".repeat(100_000))] {
        let error = error(&site, format!("version = 1\n{body}"));
        assert!(error.contains("bad.toml:2:") && error.len() < 2000, "{} bytes", error.len());
    }
}

#[test]
fn a_policy_may_have_1_mib_and_no_more() {
    let site = Site::new();
    let padded = |size: usize| format!("version = 1\n#{}", " ".repeat(size - 13));
    site.load_named(site.write("big.toml", padded(1 << 20))).unwrap();
    assert!(error(&site, padded((1 << 20) + 1)).contains("larger than 1 MiB"));
    assert!(format!("{:#}", site.load_named("/dev/zero").unwrap_err()).contains("larger than 1 MiB"));
}

#[test]
fn a_cycle_is_refused_even_through_a_symlink() {
    let site = Site::new();
    site.write("other.toml", "version = 1\nextends = ['./link.toml']");
    symlink("bad.toml", site.workspace.join("link.toml")).unwrap();
    let error = error(&site, "version = 1\nextends = ['./other.toml']");
    assert!(error.contains("cycle") && error.contains("other.toml:2:"), "{error}");
}

#[test]
fn a_chain_may_be_16_deep_and_no_deeper() {
    let site = Site::new();
    site.write("0.toml", "version = 1");
    let chain: Vec<_> = (0..17)
        .map(|base| site.write(format!("{}.toml", base + 1), format!("version = 1\nextends = ['./{base}.toml']")))
        .collect();
    site.load_named(&chain[15]).unwrap();
    assert!(site.load_named(&chain[16]).unwrap_err().to_string().contains("deeper than 16"));
}

#[test]
fn a_workspace_policy_must_be_a_regular_file() {
    let (linked, piped) = (Site::new(), Site::new());
    symlink(linked.write("../secret", "hunter2"), linked.workspace.join(".syshold.toml")).unwrap();
    mkfifo(&piped.workspace.join(".syshold.toml"), Mode::S_IRWXU).unwrap();
    for site in [linked, piped] {
        let error = format!("{:#}", site.load_from(&Sources::default()).unwrap_err());
        assert!(error.contains("not a regular file") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_budget_in_dollars_needs_prices() {
    let judge = "[judge]\napi = 'openai'\nurl = 'http://judge.test'\nmodel = 'm'";
    assert!(error(&Site::new(), format!("version = 1\n[limits]\njudge_usd = 1\n{judge}")).contains("`input_price`"));
}
