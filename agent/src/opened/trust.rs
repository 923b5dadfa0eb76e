//! Has the sandbox's programs trust the proxy, and finds what the user trusts.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use syshold_core::{git_config, untrusted};
use syshold_proxy::{Authority, Roots};
use tempfile::TempDir;

use crate::{
    policy::Policy,
    state::{Dirs, SandboxId},
};

/// Each names a bundle for some clients.
const VARIABLES: [&str; 11] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "npm_config_cafile",
];
/// Debian's and Arch's, Fedora's, SUSE's and Alpine's.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// Those variables override these settings of git, npm, pip and cargo, so what they name is taken over.
const SETTINGS: [&str; 4] = ["sslcainfo", "cafile", "cert", "cainfo"];
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";
const JAVA_STORE: &str = "-Djavax.net.ssl.trustStore=";
const SIZE_LIMIT: u64 = 8 << 20;
const BUNDLE: &str = "bundle.pem";
const STORE: &str = "bundle.jks";
/// Built with GnuTLS, wget takes a bundle only from its settings.
const WGET: (&str, &str) = ("SYSTEM_WGETRC", "wgetrc");

pub struct Trust {
    pub(super) authority: Arc<Authority>,
    /// Read before the sandbox starts, since it may be able to write their files.
    pub(super) roots: Roots,
    directory: TempDir,
}

impl Trust {
    pub fn new(policy: &Policy, dirs: &Dirs, id: &SandboxId) -> Result<Self> {
        let (authority, mut roots) = (Authority::new(id.as_str())?, Roots::default());
        bundles(policy, &dirs.home).filter_map(|path| read(&path)).for_each(|pem| roots.add(&pem));
        let directory = tempfile::Builder::new().prefix("trust-").tempdir_in(dirs.sandbox(id))?;
        fs::write(directory.path().join(BUNDLE), roots.bundle(&authority))?;
        fs::write(directory.path().join(STORE), roots.java_store(&authority))?;
        let wget = read(&env::var_os(WGET.0).map_or("/etc/wgetrc".into(), PathBuf::from)).unwrap_or_default();
        let bundle = directory.path().join(BUNDLE);
        fs::write(
            directory.path().join(WGET.1),
            [&wget[..], b"\nca_certificate = ", bundle.as_os_str().as_bytes()].concat(),
        )?;
        Ok(Self { authority: authority.into(), roots, directory })
    }

    /// The sandbox must be able to read it.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// A trust store that the user has named for Java stays.
    pub fn variables(&self, given: &[(OsString, OsString)]) -> Vec<(OsString, OsString)> {
        let mut java = OsString::from(format!("{JAVA_STORE}'"));
        java.extend([self.directory().join(STORE).as_os_str(), "'".as_ref()]);
        java.extend(given.iter().filter(|(name, _)| name == JAVA_OPTIONS).flat_map(|(_, own)| [" ".as_ref(), &**own]));
        let bundles = VARIABLES.map(|name| (name.into(), self.directory().join(BUNDLE).into()));
        bundles
            .into_iter()
            .chain([(JAVA_OPTIONS.into(), java), (WGET.0.into(), self.directory().join(WGET.1).into())])
            .collect()
    }
}

fn bundles(policy: &Policy, home: &Path) -> impl Iterator<Item = PathBuf> {
    let system = SYSTEM_BUNDLES.into_iter().map(PathBuf::from).find(|path| path.exists());
    let directories = Vec::from_iter(env::split_paths(&env::var_os("SSL_CERT_DIR").unwrap_or_default()));
    let listed = directories.into_iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let files = policy.settings_files().iter().map(|file| file.path.as_path()).chain([Path::new("/etc/gitconfig")]);
    let configured = files.filter_map(read).flat_map(|text| named_in(&text, home));
    system
        .into_iter()
        .chain(VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from))
        .chain(listed)
        .chain(configured)
}

fn named_in(settings: &[u8], home: &Path) -> Vec<PathBuf> {
    let named = |line: &[u8]| {
        let (key, value) = line.split_at(line.iter().position(|byte| *byte == b'=')?);
        let value = value[1..].split(|byte| b"\"'".contains(byte)).map(<[u8]>::trim_ascii).find(|it| !it.is_empty())?;
        let is_wanted = SETTINGS.iter().any(|wanted| key.trim_ascii().eq_ignore_ascii_case(wanted.as_bytes()));
        is_wanted.then(|| git_config::expand(OsStr::from_bytes(value), home, home))
    };
    untrusted::lines(settings).filter_map(named).collect()
}

fn read(path: &Path) -> Option<Vec<u8>> {
    untrusted::read(path, SIZE_LIMIT).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bundles_that_tools_are_set_to_use_are_found() {
        let text =
            "\u{feff}cafile=/a.pem\r\n[http]\n\tsslCAInfo = ~/b c.pem\n# cert = /no\ncainfo = \"/d.pem\" # ours\n";
        assert_eq!(
            named_in(text.as_bytes(), "/home".as_ref()),
            ["/a.pem", "/home/b c.pem", "/d.pem"].map(PathBuf::from)
        );
    }
}
