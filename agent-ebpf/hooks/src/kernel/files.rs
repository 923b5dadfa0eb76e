//! Inodes, names and open files.

use aya_ebpf::macros::btf_map;
use syshold_abi::{Btrfs, Field, Identity, Name, Pulse};

use super::{
    LAYOUT, Pointer, Task, fresh,
    maps::{Array, Cache},
    unique,
};

/// By the address of a cached inode. One that loses its serial becomes a new file, with no marks and no seal.
#[btf_map]
static SERIALS: Cache<u64, u64, { 1 << 16 }> = Cache::new();
#[btf_map]
pub(super) static PULSE: Array<Pulse, 1> = Array::new();

const EXT4: u64 = 0xef53;
const XFS: u64 = 0x5846_5342;
const TMPFS: u64 = 0x0102_1994;
const F2FS: u64 = 0xf2f5_2010;
const BTRFS: u64 = 0x9123_683e;
const PROC: u64 = 0x9fa0;
const SYSFS: u64 = 0x6265_6572;
const CGROUP: u64 = 0x0027_e0eb;
const CGROUP2: u64 = 0x6367_7270;
const MESSAGE_QUEUES: u64 = 0x1980_0202;
const NAMESPACES: u64 = 0x6e73_6673;
const PIDFDS: u64 = 0x5049_4446;
/// Of a file system that nobody can mount, such as those of pipes and sockets.
const SB_NOUSER: u64 = 1 << 31;

const TYPE_MASK: u16 = 0o170_000;
const REGULAR: u16 = 0o100_000;
const DIRECTORY: u16 = 0o040_000;
const CHARACTER_DEVICE: u16 = 0o020_000;

#[derive(Clone, Copy)]
pub struct Inode(pub Pointer);

impl Inode {
    #[inline(always)]
    pub fn mode(self) -> u16 {
        self.0.load(Field::InodeMode)
    }

    #[inline(always)]
    pub fn is_regular(self) -> bool {
        self.mode() & TYPE_MASK == REGULAR
    }

    #[inline(always)]
    pub fn is_directory(self) -> bool {
        self.mode() & TYPE_MASK == DIRECTORY
    }

    /// The slave side of a pty, whose majors are 136 to 143.
    #[inline(always)]
    pub fn is_terminal(self) -> bool {
        self.mode() & TYPE_MASK == CHARACTER_DEVICE && self.0.load::<u32>(Field::InodeDevice) >> 23 == 136 >> 3
    }

    #[inline(always)]
    pub fn owner(self) -> u32 {
        self.0.load(Field::InodeOwner)
    }

    #[inline(always)]
    pub fn links(self) -> u32 {
        self.0.load(Field::InodeLinks)
    }

    #[inline(always)]
    pub fn number(self) -> u64 {
        self.0.load(Field::InodeNumber)
    }

    #[inline(always)]
    pub fn has_writer(self) -> bool {
        self.0.load::<i32>(Field::InodeWriters) > 0
    }

    #[inline(always)]
    fn magic(self) -> u64 {
        self.0.follow(Field::InodeSuper).map_or(0, |system| system.load(Field::SuperMagic))
    }

    /// Of a file system that stores nothing. What may be written there is up to Landlock.
    #[inline(always)]
    pub fn is_synthetic(self) -> bool {
        match self.magic() {
            PROC | SYSFS | CGROUP | CGROUP2 | MESSAGE_QUEUES => true,
            // A memfd has content.
            TMPFS => false,
            _ => self.is_internal(),
        }
    }

    #[inline(always)]
    pub fn is_of_cgroups(self) -> bool {
        self.magic() == CGROUP2
    }

    #[inline(always)]
    pub fn is_of_proc(self) -> bool {
        self.magic() == PROC
    }

    /// Of a file system whose files lie in no directory.
    #[inline(always)]
    pub fn is_internal(self) -> bool {
        // The files of these two can be bind-mounted, so they lack the flag.
        matches!(self.magic(), NAMESPACES | PIDFDS)
            || self.0.follow(Field::InodeSuper).is_some_and(|it| it.load::<u64>(Field::SuperFlags) & SB_NOUSER != 0)
    }

    /// `None` only if memory is short, or if `assign` is false and the file has never had an identity.
    #[inline(always)]
    pub fn identity(self, assign: bool) -> Option<Identity> {
        let mut identity: Identity = Identity::default();
        self.identify(assign, &mut identity).then_some(identity)
    }

    #[inline(never)]
    fn identify(self, assign: bool, identity: &mut Identity) -> bool {
        let Some(system) = self.0.follow(Field::InodeSuper) else { return false };
        identity.number = self.number();
        identity.device = system.load(Field::SuperDevice);
        identity.generation = self.0.load(Field::InodeGeneration);
        if self.has_generation() {
            return true;
        }
        if let (BTRFS, Some(pulse)) = (self.magic(), PULSE.get(&0))
            && pulse.btrfs.inode != 0
        {
            identity.volume = self.subvolume(&pulse.btrfs);
            return identity.volume != 0;
        }
        // Overlayfs has no generations and renumbers a file that it copies up, and of the rest we know nothing.
        (identity.number, identity.generation) = (0, 0);
        let address: u64 = self.0.address();
        if assign && SERIALS.get(&address).is_none() {
            SERIALS.insert_new(&address, &unique());
        }
        SERIALS.get(&address).map(|serial| identity.volume = *serial).is_some()
    }

    /// The kernel is about to reuse its memory. Gives its identity, if that ends here.
    #[inline(always)]
    pub fn retire(self) -> Option<Identity> {
        if self.links() != 0 && self.has_generation() {
            return None;
        }
        let identity: Identity = self.identity(false)?;
        let is_serial: bool = identity.number == 0;
        if is_serial {
            SERIALS.remove(&self.0.address());
        }
        (is_serial || self.links() == 0).then_some(identity)
    }

    #[inline(always)]
    fn has_generation(self) -> bool {
        matches!(self.magic(), EXT4 | XFS | TMPFS | F2FS)
    }

    #[inline(always)]
    fn subvolume(self, offsets: &Btrfs) -> u64 {
        // Through memory, so that the verifier forgets the pointer's type and allows arithmetic.
        let address: u64 = Pointer((&raw const self.0.0).cast()).probe_here();
        let root: u64 = Pointer::new(address - offsets.inode + offsets.root).probe_here();
        Pointer::new(root + offsets.id).probe_here()
    }
}

#[derive(Clone, Copy)]
pub struct Dentry(pub Pointer);

impl Dentry {
    /// `None` for a name that does not exist.
    #[inline(always)]
    pub fn inode(self) -> Option<Inode> {
        self.0.follow(Field::DentryInode).map(Inode)
    }

    /// `None` at the root of its file system.
    #[inline(always)]
    pub fn parent(self) -> Option<Self> {
        self.0.follow(Field::DentryParent).filter(|parent| *parent != self.0).map(Self)
    }

    /// The inode of the directory that has this name.
    #[inline(always)]
    pub fn directory(self) -> Option<Inode> {
        Self(self.0.follow(Field::DentryParent)?).inode()
    }

    #[inline(always)]
    pub fn name(self) -> Name {
        Pointer::new(self.0.load(Field::DentryName)).name(self.0.load::<u32>(Field::DentryNameLength).into())
    }
}

/// A name, and the mount that it was reached through if the hook was told.
#[derive(Clone, Copy)]
pub struct Path {
    pub dentry: Dentry,
    mount: Pointer,
}

impl Path {
    /// From a `struct path`.
    #[inline(always)]
    pub fn new(path: Pointer) -> Self {
        Self { dentry: Dentry(Pointer(path.load(Field::PathDentry))), mount: Pointer(path.load(Field::PathMount)) }
    }

    /// From the `struct path` of a directory and a dentry in it.
    #[inline(always)]
    pub fn within(directory: Pointer, dentry: Pointer) -> Self {
        Self { dentry: Dentry(dentry), ..Self::new(directory) }
    }

    #[inline(always)]
    pub fn unmounted(dentry: Pointer) -> Self {
        Self { dentry: Dentry(dentry), mount: Pointer::new(0) }
    }

    #[inline(always)]
    pub fn is_mounted(&self) -> bool {
        !self.mount.0.is_null()
    }
}

/// A walk from a name up to the root of the calling process. Linux 6.1 has no `bpf_d_path` in the `path_*` hooks.
#[repr(C)]
pub struct Trail {
    dentry: u64,
    /// A `struct vfsmount`, or zero.
    mount: u64,
    root: u64,
    root_mount: u64,
}

impl Trail {
    /// In place, in a map: what the verifier reads back from there is a plain number, the same at every step.
    #[inline(always)]
    pub(super) fn start(&mut self, path: &Path) {
        (self.dentry, self.mount) = (path.dentry.0.address(), path.mount.address());
        let context: Pointer = Pointer::new(Task::current().0.probe(Field::TaskFs));
        (self.root, self.root_mount) = (context.probe(Field::FsRoot), context.probe(Field::FsRootMount));
    }

    /// The inode number of what it has reached, if that is a directory.
    #[inline(always)]
    pub(super) fn directory(&self) -> Option<u64> {
        let inode = Pointer::new(Pointer::new(fresh(&self.dentry)).probe(Field::DentryInode));
        (inode.probe::<u16>(Field::InodeMode) & TYPE_MASK == DIRECTORY).then(|| inode.probe(Field::InodeNumber))
    }

    /// Goes one level up. Gives the name that it left, or zero if it only left a mount; `None` at the root.
    #[inline(always)]
    pub(super) fn climb(&mut self) -> Option<u64> {
        let (dentry, mount): (Pointer, Pointer) = (Pointer::new(fresh(&self.dentry)), Pointer::new(fresh(&self.mount)));
        if dentry.address() == self.root && mount.address() == self.root_mount {
            return None;
        }
        if mount.address() != 0 && dentry.address() == mount.probe(Field::MountRoot) {
            let inner: u64 = fresh(&LAYOUT.0[Field::MountInner as usize]).into();
            let outer: Pointer = Pointer::new(mount.address() - inner);
            let parent: u64 = outer.probe(Field::MountParent);
            (self.dentry, self.mount) = (outer.probe(Field::MountPoint), parent + inner);
            return (parent != outer.address()).then_some(0);
        }
        self.dentry = dentry.probe(Field::DentryParent);
        (self.dentry != dentry.address()).then(|| dentry.probe(Field::DentryName))
    }
}

#[derive(Clone, Copy)]
pub struct File(pub Pointer);

impl File {
    #[inline(always)]
    pub fn inode(self) -> Option<Inode> {
        self.0.follow(Field::FileInode).map(Inode)
    }

    #[inline(always)]
    pub fn path(self) -> Path {
        Path { dentry: Dentry(Pointer(self.0.load(Field::FileDentry))), mount: Pointer(self.0.load(Field::FileMount)) }
    }

    #[inline(always)]
    fn has_mode(self, bits: u32) -> bool {
        self.0.load::<u32>(Field::FileMode) & bits != 0
    }

    #[inline(always)]
    fn has_flag(self, bits: u32) -> bool {
        self.0.load::<u32>(Field::FileFlags) & bits != 0
    }

    #[inline(always)]
    pub fn reads(self) -> bool {
        const FMODE_READ: u32 = 1;
        self.has_mode(FMODE_READ)
    }

    /// `O_RDONLY | O_TRUNC` counts: it empties the file.
    #[inline(always)]
    pub fn writes(self) -> bool {
        const FMODE_WRITE: u32 = 2;
        const O_TRUNC: u32 = 0o1000;
        self.has_mode(FMODE_WRITE) || self.has_flag(O_TRUNC)
    }

    #[inline(always)]
    pub fn only_appends(self) -> bool {
        syshold_abi::routine::only_appends(self.0.load(Field::FileFlags))
    }

    /// By this very open, under a name.
    #[inline(always)]
    pub fn was_created(self) -> bool {
        const FMODE_CREATED: u32 = 0x10_0000;
        self.has_mode(FMODE_CREATED)
    }

    /// By this very open, with `O_TMPFILE`.
    #[inline(always)]
    pub fn is_temporary(self) -> bool {
        self.has_flag(0o20_000_000)
    }

    /// Opened by the kernel, for an exec.
    #[inline(always)]
    pub fn is_program(self) -> bool {
        const FMODE_EXEC: u32 = 0x20;
        self.has_flag(FMODE_EXEC)
    }
}
