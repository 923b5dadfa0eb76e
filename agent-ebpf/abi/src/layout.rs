//! Where the running kernel keeps the fields that the hooks read. Rust has no CO-RE, so the loader looks them up in BTF.

use bytemuck::{Pod, Zeroable};

macro_rules! fields {
    ($($name:ident = $path:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Field { $($name,)* RegistersCall, RegistersSecond, RegistersThird }

        impl Field {
            /// A struct and a chain of its members, by discriminant. The registers follow, and depend on the architecture.
            pub const PATHS: &[&str] = &[$($path,)*];
            pub const COUNT: usize = Self::RegistersThird as usize + 1;
        }
    };
}

fields! {
    BinprmArgc = "linux_binprm.argc",
    BinprmFile = "linux_binprm.file",
    BinprmFilename = "linux_binprm.filename",
    BinprmHeader = "linux_binprm.buf",
    BinprmInterp = "linux_binprm.interp",
    BinprmTop = "linux_binprm.p",
    DentryInode = "dentry.d_inode",
    DentryName = "dentry.d_name.name",
    DentryNameLength = "dentry.d_name.len",
    DentryParent = "dentry.d_parent",
    FileDentry = "file.f_path.dentry",
    FileFlags = "file.f_flags",
    FileInode = "file.f_inode",
    FileMode = "file.f_mode",
    FileMount = "file.f_path.mnt",
    FilenameText = "filename.name",
    FsRoot = "fs_struct.root.dentry",
    FsRootMount = "fs_struct.root.mnt",
    IattrFile = "iattr.ia_file",
    IattrValid = "iattr.ia_valid",
    InodeDevice = "inode.i_rdev",
    InodeGeneration = "inode.i_generation",
    InodeLinks = "inode.i_nlink",
    InodeMode = "inode.i_mode",
    InodeNumber = "inode.i_ino",
    InodeOwner = "inode.i_uid",
    InodeSuper = "inode.i_sb",
    InodeWriters = "inode.i_writecount",
    LookupBase = "nameidata.dfd",
    LookupLinks = "nameidata.total_link_count",
    LookupName = "nameidata.name",
    MessageControl = "msghdr.msg_control",
    MessageControlLength = "msghdr.msg_controllen",
    MessageFlags = "msghdr.msg_flags",
    MessageName = "msghdr.msg_name",
    MessageNameLength = "msghdr.msg_namelen",
    MountInner = "mount.mnt",
    MountParent = "mount.mnt_parent",
    MountPoint = "mount.mnt_mountpoint",
    MountRoot = "vfsmount.mnt_root",
    PathDentry = "path.dentry",
    PathMount = "path.mnt",
    SockAddress4 = "sock.__sk_common.skc_rcv_saddr",
    SockAddress6 = "sock.__sk_common.skc_v6_rcv_saddr",
    SockFamily = "sock.__sk_common.skc_family",
    SockPort = "sock.__sk_common.skc_num",
    SockSocket = "sock.sk_socket",
    SockState = "sock.__sk_common.skc_state",
    SocketFile = "socket.file",
    SocketSock = "socket.sk",
    SocketType = "socket.type",
    SuperDevice = "super_block.s_dev",
    SuperFlags = "super_block.s_flags",
    SuperMagic = "super_block.s_magic",
    TaskCred = "task_struct.cred",
    TaskFs = "task_struct.fs",
    TaskLookup = "task_struct.nameidata",
    TaskRealCred = "task_struct.real_cred",
    UnixDentry = "unix_sock.path.dentry",
    UnixPeer = "unix_sock.peer",
}

/// Byte offsets, by [`Field`].
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Layout(pub [u32; Field::COUNT]);

/// The numbers of the system calls that the hooks tell apart. One object serves every architecture.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Calls {
    pub creat: u32,
    pub execveat: u32,
    pub fallocate: u32,
    pub ftruncate: u32,
    pub io_submit: u32,
    pub open: u32,
    pub openat: u32,
    pub openat2: u32,
    pub truncate: u32,
}
