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

use super::{apt::Apt, programs::Programs};
use crate::{
    arch::Arch,
    host::{self, Run, cached, entries},
};

/// What booting a guest takes, besides QEMU.
pub const PACKAGES: [&str; 4] = ["busybox-static", "e2fsprogs", "kmod", "xz-utils"];

const INIT: &str = include_str!("init.sh");
const BACKPORTS: &str = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] \
    http://deb.debian.org/debian trixie-backports main\n";

/// What it takes to mount the root, and `loop`, whose control device nothing else would make. The rest load on demand.
const EARLY_MODULES: [&str; 8] =
    ["virtio_pci", "virtio_console", "virtio_blk", "virtiofs", "overlay", "ext4", "erofs", "loop"];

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
    /// The package that depends on the newest image of the series, less the architecture.
    fn metapackage(self) -> &'static str {
        match self {
            Self::V6_1 | Self::Newest => "linux-image-cloud",
            Self::V6_12 => "linux-image-6.12-cloud",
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
    pub arch: Arch,
    pub image: PathBuf,
    pub initramfs: PathBuf,
    /// What the guest sees as `/lib/modules`.
    pub modules: PathBuf,
    /// The disk with the guest's own programs, if it cannot run the host's.
    pub programs: Option<PathBuf>,
}

impl Kernel {
    pub fn get(series: Series, arch: Arch) -> Result<Self> {
        host::install(
            &[&PACKAGES[..], &[if arch == Arch::Arm64 { "qemu-system-arm" } else { "qemu-system-x86" }]].concat(),
        )?;
        let programs = (arch != Arch::HOST).then(|| Programs::get(arch)).transpose()?;
        let busybox = programs.as_ref().map_or("/bin/busybox".as_ref(), |programs| programs.busybox.as_path());
        let announcement = format!("Unpacking Linux {series}");
        let root = cached(&format!("linux-{series}-{arch}"), &announcement, |root| unpack(series, arch, root))?;
        let release: String = release(&root)?;
        let recipe: String = hex::encode(&Sha256::digest(format!("{INIT}{EARLY_MODULES:?}"))[..4]);
        let initramfs: PathBuf = cached(&format!("initramfs-{release}-{recipe}"), "Packing an initramfs", |into| {
            pack_initramfs(&root, &release, busybox, &into.join("cpio"))
        })?;
        Ok(Self {
            arch,
            image: root.join(format!("boot/vmlinuz-{release}")),
            initramfs: initramfs.join("cpio"),
            modules: root.join("lib/modules"),
            programs: programs.map(|programs| programs.disk),
        })
    }
}

fn unpack(series: Series, arch: Arch, root: &Path) -> Result<()> {
    let apt = Apt::new(arch, (series == Series::Newest).then_some(BACKPORTS))?;
    let missing = || format!("apt offers no Linux {series}; guests need the package sources of Debian 12");
    // A recent image only depends on the packages that have its parts.
    let mut packages = vec![format!("{}-{arch}", series.metapackage())];
    for prefixes in [&["linux-image-"][..], &["linux-base-", "linux-binary-", "linux-modules-"]] {
        let mut found = apt.dependencies(&packages).with_context(missing)?;
        found.retain(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        packages = if found.is_empty() { packages } else { found };
    }
    apt.unpack(&packages, root).with_context(missing)?;
    let release: String = release(root)?;
    let image: PathBuf = root.join(format!("boot/vmlinuz-{release}"));
    if !image.exists() {
        fs::create_dir_all(root.join("boot"))?;
        fs::rename(root.join(format!("lib/modules/{release}/vmlinuz")), image)?;
    }
    Command::new("/sbin/depmod").arg("--basedir").arg(root).arg(release).run()
}

/// As `uname -r` prints it.
fn release(root: &Path) -> Result<String> {
    let modules: Vec<PathBuf> = entries(&root.join("lib/modules"))?;
    let name: Option<&str> = modules.first().and_then(|directory| directory.file_name()?.to_str());
    Ok(name.context("the kernel's package has no modules")?.to_owned())
}

fn pack_initramfs(root: &Path, release: &str, busybox: &Path, archive: &Path) -> Result<()> {
    let tree: tempfile::TempDir = tempfile::tempdir()?;
    let tree: &Path = tree.path();
    for directory in ["bin", "dev", "host", "modules", "new", "programs", "writable"] {
        fs::create_dir(tree.join(directory))?;
    }
    fs::copy(busybox, tree.join("bin/busybox"))?;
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
