//! Which calls are routine, so that a gate lets them pass without the supervisor. Both gates decide with these functions.
//!
//! A gate remembers [`Marks`] on files and a [`Place`] for directories. Both only ever allow, so losing one costs a
//! question and nothing else. A file that the sandbox creates is its *own* and has every mark, and a directory that it
//! makes has its parent's place, unless the verdict for that call says otherwise.
//!
//! Facts come through traits and closures so that a hook looks up only those that the answer needs. Everything is
//! inlined, since the verifier limits the depth of calls.

use crate::{Class, Marks, Place};

/// A file that exists, as the calling program reached it.
pub trait File {
    /// Those that hold for the calling program.
    fn marks(&self) -> Marks;
    fn is_own(&self) -> bool;
    fn is_directory(&self) -> bool;
    fn links(&self) -> u64;
    /// That of the directory in which it was found.
    fn place(&self) -> Place;
}

/// A [`File`] whose facts have all been looked up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Known {
    pub marks: Marks,
    pub is_own: bool,
    pub is_directory: bool,
    pub links: u64,
    pub place: Place,
}

impl File for Known {
    fn marks(&self) -> Marks {
        self.marks
    }

    fn is_own(&self) -> bool {
        self.is_own
    }

    fn is_directory(&self) -> bool {
        self.is_directory
    }

    fn links(&self) -> u64 {
        self.links
    }

    fn place(&self) -> Place {
        self.place
    }
}

/// A name that a file is about to get.
#[derive(Clone, Copy)]
pub struct NewName<F> {
    /// That of its directory.
    pub place: Place,
    /// Whether a rule may hold the creation of a file by that name.
    pub is_watched: F,
}

#[inline(always)]
pub fn create(name: NewName<impl FnOnce() -> bool>) -> bool {
    name.place.contains(Place::DISPOSABLE) || name.place.contains(Place::OPEN) && !(name.is_watched)()
}

/// Whether an open with these `O_*` flags can do nothing to a file but append. Reading would allow a shared mapping.
#[inline(always)]
pub fn only_appends(flags: u32) -> bool {
    const O_ACCMODE: u32 = 0o3;
    const O_WRONLY: u32 = 0o1;
    const O_TRUNC: u32 = 0o1000;
    const O_APPEND: u32 = 0o2000;
    flags & (O_ACCMODE | O_TRUNC | O_APPEND) == O_WRONLY | O_APPEND
}

/// `mark` is that of a write, an append, a chmod or a touch. A file with a second name may be precious by that one.
#[inline(always)]
pub fn change(file: &impl File, mark: Marks) -> bool {
    file.marks().intersects(if mark == Marks::APPEND { mark.union(Marks::WRITE) } else { mark })
        || !file.is_directory() && file.links() == 0
        || (file.is_directory() || file.links() == 1) && file.place().contains(Place::DISPOSABLE)
}

#[inline(always)]
pub fn delete(file: &impl File) -> bool {
    file.marks().contains(Marks::DELETE) || file.place().contains(Place::DISPOSABLE)
}

/// A directory's move changes the path of all that is in it, and an exchange moves a second file.
#[inline(always)]
pub fn rename(
    source: &impl File,
    name: NewName<impl FnOnce() -> bool>,
    victim: Option<&impl File>,
    is_exchange: bool,
) -> bool {
    name.place.contains(Place::DISPOSABLE) && source.place().contains(Place::DISPOSABLE)
        || !is_exchange
            && !source.is_directory()
            && source.is_own()
            && source.marks().contains(Marks::RENAME)
            && match victim {
                Some(victim) => delete(victim),
                None => true,
            }
            && create(name)
}

/// The new name is a way to write the source.
#[inline(always)]
pub fn link(source: &impl File, name: NewName<impl FnOnce() -> bool>) -> bool {
    change(source, Marks::WRITE) && create(name)
}

/// Opening a regular file to read it, where `is_secret` says whether one of its names may be a secret's.
#[inline(always)]
pub fn read(is_secret: bool, file: &impl File) -> bool {
    !is_secret || file.marks().contains(Marks::READ) || file.is_own()
}

/// `is_watched` says whether a rule may hold a program by one of its names. One with no path has no name to trust.
#[inline(always)]
pub fn exec(has_path: bool, is_watched: impl FnOnce() -> bool) -> bool {
    has_path && !is_watched()
}

/// What an open for reading is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Data,
    /// Loading code, which is not routine.
    Code,
    /// The same, unless the file is the kernel's own or [`is_system`] holds.
    CodeUnlessSystem,
}

/// `program` is the class of the caller, and `name` that of the file's names. A directory is never opened as code.
#[inline(always)]
pub fn reading(program: Class, name: Class, is_regular: bool) -> Reading {
    if !program.intersects(Class::SHELL.union(Class::INTERPRETER)) {
        Reading::Data
    } else if name.contains(Class::PINNED) {
        Reading::Code
    } else if is_regular && (program.contains(Class::SHELL) || name.contains(Class::CODE)) {
        Reading::CodeUnlessSystem
    } else {
        Reading::Data
    }
}

/// Whether code is beyond the sandbox's power to change. `writes_as_root` is whether it runs as root and the floor
/// lets it write the file.
#[inline(always)]
pub fn is_system(owner: u32, mode: u32, writes_as_root: impl FnOnce() -> bool) -> bool {
    owner == 0 && mode & 0o022 == 0 && !writes_as_root()
}

/// Whether a control message of this level and type can send to another first hop than the address that was judged.
#[inline(always)]
pub fn reroutes(level_and_type: [i32; 2]) -> bool {
    const IP_RETOPTS: [i32; 2] = [0, 7];
    const IPV6_RTHDR: [i32; 2] = [41, 57];
    const IPV6_2292RTHDR: [i32; 2] = [41, 5];
    matches!(level_and_type, IP_RETOPTS | IPV6_RTHDR | IPV6_2292RTHDR)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: Known =
        Known { marks: Marks::empty(), is_own: false, is_directory: false, links: 1, place: Place::OPEN };
    const OWN: Known = Known { marks: Marks::all(), is_own: true, ..OLD };
    const CACHED: Known = Known { place: Place::all(), ..OLD };
    const NOTHING: Option<&Known> = None;

    fn name(place: Place, is_watched: bool) -> NewName<impl Fn() -> bool + Copy> {
        NewName { place, is_watched: move || is_watched }
    }

    #[test]
    fn a_watched_name_is_routine_only_where_all_is_disposable() {
        assert!(create(name(Place::OPEN, false)) && create(name(Place::DISPOSABLE, true)));
        assert!(!create(name(Place::OPEN, true)) && !create(name(Place::empty(), false)));
    }

    #[test]
    fn each_mark_allows_only_its_own_call() {
        let edited = Known { marks: Marks::WRITE, ..OLD };
        assert!(change(&edited, Marks::WRITE) && !change(&edited, Marks::CHMOD) && !delete(&edited));
        let logged = Known { marks: Marks::APPEND, ..OLD };
        assert!(change(&edited, Marks::APPEND) && change(&logged, Marks::APPEND) && !change(&logged, Marks::WRITE));
        assert!(!read(true, &edited) && read(false, &OLD) && read(true, &Known { marks: Marks::READ, ..OLD }));
        assert!(read(true, &Known { marks: Marks::empty(), ..OWN }));
    }

    #[test]
    fn a_disposable_place_does_not_cover_a_file_with_another_name() {
        let shared = Known { links: 2, ..CACHED };
        assert!(change(&CACHED, Marks::WRITE) && change(&Known { links: 0, ..OLD }, Marks::WRITE));
        assert!(!change(&shared, Marks::WRITE) && !link(&shared, name(Place::all(), false)) && delete(&shared));
        assert!(change(&Known { is_directory: true, ..shared }, Marks::CHMOD));
    }

    #[test]
    fn a_rename_is_routine_for_an_own_file_or_within_what_is_disposable() {
        let open = name(Place::OPEN, false);
        assert!(rename(&OWN, open, NOTHING, false) && rename(&OWN, open, Some(&OWN), false));
        assert!(rename(&CACHED, name(Place::all(), true), Some(&CACHED), true));
        assert!(
            !rename(&CACHED, open, NOTHING, false) && !rename(&Known { is_own: false, ..OWN }, open, NOTHING, false)
        );
        assert!(!rename(&OWN, open, Some(&OLD), false) && !rename(&OWN, open, Some(&OWN), true));
        assert!(!rename(&OWN, name(Place::OPEN, true), NOTHING, false));
        assert!(!rename(&Known { is_directory: true, ..OWN }, open, NOTHING, false));
    }

    #[test]
    fn no_call_is_routine_for_the_lack_of_a_mark() {
        let calls = |file: Known| {
            let name = name(file.place, false);
            let changes = [Marks::WRITE, Marks::APPEND, Marks::CHMOD, Marks::TOUCH].map(|mark| change(&file, mark));
            let names = [create(name), delete(&file), link(&file, name), rename(&file, name, Some(&file), false)];
            changes.into_iter().chain(names).chain([read(true, &file)])
        };
        for (bits, links) in (0..2048_u16).flat_map(|bits| [(bits, 0), (bits, 1), (bits, 2)]) {
            let (marks, place) = (Marks::from_bits_truncate(bits as u8), Place::from_bits_truncate((bits >> 7) as u8));
            let file = Known { marks, place, is_own: bits & 512 != 0, is_directory: bits & 1024 != 0, links };
            let less_marked = marks.iter().map(|mark| Known { marks: marks - mark, ..file });
            let less_placed = place.iter().map(|bit| Known { place: place - bit, ..file });
            for less in less_marked.chain(less_placed).chain([Known { is_own: false, ..file }]) {
                assert!(calls(less).zip(calls(file)).all(|(after, before)| before || !after), "{less:?}");
            }
        }
    }

    #[test]
    fn only_an_interpreter_loads_code() {
        let (none, shell, python) = (Class::empty(), Class::SHELL, Class::INTERPRETER);
        assert_eq!([reading(none, Class::PINNED, true), reading(python, none, true)], [Reading::Data; 2]);
        assert_eq!([reading(shell, none, true), reading(python, Class::CODE, true)], [Reading::CodeUnlessSystem; 2]);
        assert_eq!(
            [reading(shell, none, false), reading(python, Class::PINNED, false)],
            [Reading::Data, Reading::Code]
        );
        assert!(is_system(0, 0o755, || false) && !is_system(0, 0o755, || true));
        assert!(!is_system(0, 0o775, || false) && !is_system(1, 0o555, || false));
    }

    #[test]
    fn a_program_without_a_path_is_never_routine() {
        assert!(exec(true, || false) && !exec(true, || true) && !exec(false, || false));
    }
}
