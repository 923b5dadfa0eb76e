//! Debian's cloud kernels, unpacked and never installed, and an initramfs for each.

use std::{
    fmt,
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::host::{self, Run, cached, entries};

/// What booting a guest takes.
pub const PACKAGES: [&str; 5] = ["busybox-static", "e2fsprogs", "kmod", "qemu-system-x86", "xz-utils"];

const INIT: &str = include_str!("init.sh");
const BACKPORTS: &str = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] \
    http://deb.debian.org/debian trixie-backports main\n";

/// What it takes to mount the root, and `loop`, whose control device nothing else would make. The rest load on demand.
const EARLY_MODULES: [&str; 7] = ["virtio_pci", "virtio_console", "virtio_blk", "virtiofs", "overlay", "ext4", "loop"];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Series {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
    /// Whichever Debian's backports had when it was cached
    Newest,
}

impl Series {
    /// The package that depends on the newest image of the series.
    fn metapackage(self) -> &'static str {
        match self {
            Self::V6_1 | Self::Newest => "linux-image-cloud-amd64",
            Self::V6_12 => "linux-image-6.12-cloud-amd64",
        }
    }
}

impl fmt::Display for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
            Self::Newest => "newest",
        })
    }
}

pub struct Kernel {
    pub image: PathBuf,
    pub initramfs: PathBuf,
    /// What the guest sees as `/lib/modules`.
    pub modules: PathBuf,
}

impl Kernel {
    pub fn get(series: Series) -> Result<Self> {
        host::install(&PACKAGES)?;
        let root: PathBuf =
            cached(&format!("linux-{series}"), &format!("Unpacking Linux {series}"), |root| unpack(series, root))?;
        let release: String = release(&root)?;
        let recipe: String = hex::encode(&Sha256::digest(format!("{INIT}{EARLY_MODULES:?}"))[..4]);
        let initramfs: PathBuf = cached(&format!("initramfs-{release}-{recipe}"), "Packing an initramfs", |into| {
            pack_initramfs(&root, &release, &into.join("cpio"))
        })?;
        Ok(Self {
            image: root.join(format!("boot/vmlinuz-{release}")),
            initramfs: initramfs.join("cpio"),
            modules: root.join("lib/modules"),
        })
    }
}

fn unpack(series: Series, root: &Path) -> Result<()> {
    let lists: tempfile::TempDir = tempfile::tempdir()?;
    let options: Vec<String> = match series {
        Series::Newest => fetch_backports(lists.path())?,
        _ => host::update_package_lists().map(|()| Vec::new())?,
    };
    // A recent image only depends on the packages that have its parts.
    let mut packages: Vec<String> = vec![series.metapackage().to_owned()];
    for prefixes in [&["linux-image-"][..], &["linux-base-", "linux-binary-", "linux-modules-"]] {
        let mut apt: Command = Command::new("apt-cache");
        let listing: String = apt.args(&options).args(["depends", "--important"]).args(&packages).read()?;
        let needed = listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        let found: Vec<String> =
            needed.filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix))).map(Into::into).collect();
        packages = if found.is_empty() { packages } else { found };
    }
    let arguments: Vec<&str> = options.iter().chain(&packages).map(String::as_str).collect();
    let archives: Vec<PathBuf> = host::download(&arguments, root)
        .with_context(|| format!("apt offers no Linux {series}; guests need the package sources of Debian 12"))?;
    for archive in archives {
        Command::new("dpkg-deb").arg("--extract").arg(&archive).arg(root).run()?;
        fs::remove_file(archive)?;
    }
    if !root.join("lib").exists() {
        fs::rename(root.join("usr/lib"), root.join("lib"))?;
    }
    let release: String = release(root)?;
    let image: PathBuf = root.join(format!("boot/vmlinuz-{release}"));
    if !image.exists() {
        fs::create_dir_all(root.join("boot"))?;
        fs::rename(root.join(format!("lib/modules/{release}/vmlinuz")), image)?;
    }
    Command::new("/sbin/depmod").arg("--basedir").arg(root).arg(release).run()
}

/// Fetches the lists of the next Debian's backports into `directory`, and gives the options with which apt uses them.
fn fetch_backports(directory: &Path) -> Result<Vec<String>> {
    fs::write(directory.join("sources.list"), BACKPORTS)?;
    fs::create_dir_all(directory.join("lists/partial"))?;
    let place: std::path::Display<'_> = directory.display();
    let options: Vec<String> = vec![
        format!("-oDir::Etc::SourceList={place}/sources.list"),
        format!("-oDir::State::Lists={place}/lists"),
        format!("-oDir::Cache={place}"),
        "-oDir::Etc::SourceParts=/dev/null".into(),
        "-oAPT::Sandbox::User=root".into(),
    ];
    Command::new("apt-get").args(&options).args(["update", "-qq"]).run()?;
    Ok(options)
}

/// As `uname -r` prints it.
fn release(root: &Path) -> Result<String> {
    let modules: Vec<PathBuf> = entries(&root.join("lib/modules"))?;
    let name: Option<&str> = modules.first().and_then(|directory| directory.file_name()?.to_str());
    Ok(name.context("the kernel's package has no modules")?.to_owned())
}

fn pack_initramfs(root: &Path, release: &str, archive: &Path) -> Result<()> {
    let tree: tempfile::TempDir = tempfile::tempdir()?;
    let tree: &Path = tree.path();
    for directory in ["bin", "dev", "host", "modules", "new", "writable"] {
        fs::create_dir(tree.join(directory))?;
    }
    fs::copy("/bin/busybox", tree.join("bin/busybox"))?;
    fs::write(tree.join("init"), INIT)?;
    fs::set_permissions(tree.join("init"), Permissions::from_mode(0o755))?;

    let plan: String = Command::new("/sbin/modprobe")
        .args(["--show-depends", "--all", "--config=/dev/null", "--set-version", release, "--dirname"])
        .arg(root)
        .args(EARLY_MODULES)
        .read()?;
    let mut packed: Vec<&str> = Vec::new();
    for module in plan.lines().filter_map(|line| line.strip_prefix("insmod ")).map(str::trim) {
        // crc32c-intel refuses to load on an emulated CPU without SSE 4.2.
        if !packed.contains(&module) && !module.contains("crc32c-intel") {
            let copy: File = File::create(tree.join(format!("modules/{:02}.ko", packed.len())))?;
            Command::new("xz").args(["--decompress", "--stdout", "--force", module]).stdout(copy).show()?;
            packed.push(module);
        }
    }
    let script: &str = r#"find . | busybox cpio -o -H newc -R 0:0 > "$0" 2> /dev/null"#;
    Command::new("sh").args(["-c", script]).arg(archive).current_dir(tree).run()
}
