//! What a gate remembers about a file, so that each thing asks once.

use bytemuck::{Pod, Zeroable};

bitflags::bitflags! {
    /// The calls on a file that are routine. A yes to an edit is no yes to a delete.
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
    pub struct Marks: u8 {
        const WRITE = 1 << 0;
        const DELETE = 1 << 1;
        const RENAME = 1 << 2;
        const CHMOD = 1 << 3;
        const TOUCH = 1 << 4;
        const READ = 1 << 5;
        /// An open that can only append. `WRITE` includes it.
        const APPEND = 1 << 6;
    }
}

bitflags::bitflags! {
    /// What is routine for the names directly inside a directory.
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
    pub struct Place: u8 {
        /// Creating a name that is not watched.
        const OPEN = 1 << 0;
        /// Anything, whatever the name and whoever made the file.
        const DISPOSABLE = 1 << 1;
    }
}

bitflags::bitflags! {
    /// What the floor grants for a file, or for a directory and all that is below it on the same file system.
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
    pub struct Rights: u32 {
        const READ = 1 << 0;
        /// Opening a device or a FIFO to write. No later hook judges that.
        const WRITE = 1 << 1;
        /// Landlock lets a change through, and so the hook for that change will see it.
        const CHANGE = 1 << 2;
        /// The others hold for a file with several names too.
        const LINKED = 1 << 3;
    }
}
