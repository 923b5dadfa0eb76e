//! Where a step begins, and what a gate forgets there.
//!
//! Undo must hear of the first change to each file in each step, so a step ends all that made changes routine. A gate
//! stamps each mark with the number of its step, and a new step costs it one write.

use crate::{Marks, Place};

/// The process whose commands begin steps, as each process inherits it: the sandbox's first one, or a coding agent.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Driver(u32);

impl Driver {
    /// Follows an exec by the process `pid`, and says whether that begins a step. `is_first` is for the sandbox's very
    /// first exec, and `is_agent` for a program with an agent's name.
    #[inline(always)]
    pub fn exec(&mut self, pid: u32, is_first: bool, is_agent: bool) -> bool {
        let begins = is_first || self.0 != 0;
        self.0 = if is_first || is_agent || self.0 == pid { pid } else { 0 };
        begins
    }
}

/// What is left of marks from an earlier step.
#[inline(always)]
pub fn lasting_marks(marks: Marks) -> Marks {
    marks.intersection(Marks::READ)
}

/// What is left of a place from an earlier step. Nothing in a disposable one is ever saved.
#[inline(always)]
pub fn lasting_place(place: Place) -> Place {
    if place.contains(Place::DISPOSABLE) { place } else { Place::empty() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether each exec of a chain begins a step. A new pid is a fork.
    fn begins<const N: usize>(chain: [(u32, bool); N]) -> [bool; N] {
        let (mut driver, mut is_first) = (Driver::default(), true);
        chain.map(|(pid, is_agent)| driver.exec(pid, core::mem::take(&mut is_first), is_agent))
    }

    #[test]
    fn what_the_first_process_starts_or_becomes_is_a_step_and_what_that_starts_is_not() {
        assert_eq!(
            begins([(1, false), (1, false), (2, false), (2, false), (3, false)]),
            [true, true, true, false, false]
        );
    }

    #[test]
    fn an_agent_drives_steps_at_any_depth_and_through_its_interpreter() {
        let chain = [(1, false), (2, false), (3, true), (3, false), (4, false), (5, false)];
        assert_eq!(begins(chain), [true, true, false, true, true, false]);
    }
}
