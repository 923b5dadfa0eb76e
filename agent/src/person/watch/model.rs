//! What `watch` knows, and what each key does to it.

use std::{collections::HashMap, time::Instant};

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::processes;
use crate::person::{
    Answer, Hold, HoldId,
    control::{Sandbox, Survey},
    line::{self, GAP},
};

const PAGE: u16 = 10;

#[derive(Default)]
pub struct Snapshot {
    /// Each with the lines of its process tree.
    pub sandboxes: Vec<(Sandbox, Vec<String>)>,
    pub failures: Vec<String>,
    /// By sandbox, the lines of its latest steps, newest first.
    pub steps: HashMap<String, Vec<String>>,
}

impl From<Survey> for Snapshot {
    fn from(Survey { sandboxes, failures }: Survey) -> Self {
        let trees: Vec<Vec<String>> = sandboxes.iter().map(|sandbox| processes::tree(sandbox.supervisor)).collect();
        let failures: Vec<String> = failures.iter().map(|error| format!("{error:#}")).collect();
        Self { sandboxes: sandboxes.into_iter().zip(trees).collect(), failures, steps: HashMap::new() }
    }
}

/// A row of the list: a sandbox, or one of its holds.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub sandbox: &'a Sandbox,
    pub processes: &'a [String],
    pub steps: &'a [String],
    pub hold: Option<&'a Hold>,
}

/// Names an item, so that the selection stays on it when rows come and go.
type Key = (String, Option<HoldId>);

impl Item<'_> {
    fn key(&self) -> Key {
        (self.sandbox.id.clone(), self.hold.map(|hold| hold.id))
    }
}

#[derive(Debug, PartialEq)]
pub enum Intent {
    Answer(HoldId, Answer),
    Quit,
}

#[derive(Default)]
pub struct Model {
    pub snapshot: Snapshot,
    selected: Option<Key>,
    /// When the selection last moved by itself. Keys that come just after were meant for what was there before.
    moved: Option<Instant>,
    pub typed: String,
    /// How far the hold's description is scrolled.
    pub scroll: u16,
    /// What came of the last answer.
    pub notice: String,
}

impl Model {
    pub fn items(&self) -> impl Iterator<Item = Item<'_>> {
        self.snapshot.sandboxes.iter().flat_map(|(sandbox, processes)| {
            let holds = std::iter::once(None).chain(sandbox.holds.iter().map(Some));
            let steps = self.snapshot.steps.get(&sandbox.id).map_or(&[][..], Vec::as_slice);
            holds.map(move |hold| Item { sandbox, processes, steps, hold })
        })
    }

    pub fn selection(&self) -> Option<(usize, Item<'_>)> {
        self.items().enumerate().find(|(_, item)| Some(item.key()) == self.selected)
    }

    /// The selection goes to the oldest hold if its own row has gone, or if that is a sandbox's and a hold is new.
    pub fn update(&mut self, snapshot: Snapshot) {
        let known: Vec<Key> = self.items().map(|item| item.key()).collect();
        self.snapshot = snapshot;
        let has_news: bool = self.items().any(|item| item.hold.is_some() && !known.contains(&item.key()));
        if self.selection().is_none_or(|(_, item)| item.hold.is_none() && has_news) {
            let oldest: Option<Item<'_>> =
                self.items().filter(|item| item.hold.is_some()).min_by_key(|item| item.hold.map(|hold| hold.since));
            let key: Option<Key> = oldest.or(self.items().next()).map(|item| item.key());
            self.select(key);
            self.moved = self.selected.is_some().then(Instant::now);
        }
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Intent> {
        let hold: Option<HoldId> = self.selected.as_ref().and_then(|(_, hold)| *hold);
        let takes_text: bool = hold.is_some() && self.moved.is_none_or(|time| time.elapsed() >= GAP);
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char('c'), true) => return Some(Intent::Quit),
            (KeyCode::Char('q'), false) if self.typed.is_empty() => return Some(Intent::Quit),
            (KeyCode::Up | KeyCode::BackTab, _) => self.step(-1),
            (KeyCode::Down | KeyCode::Tab, _) => self.step(1),
            (KeyCode::PageUp, _) => self.scroll = self.scroll.saturating_sub(PAGE),
            (KeyCode::PageDown, _) => self.scroll = self.scroll.saturating_add(PAGE),
            (KeyCode::Esc, _) | (KeyCode::Char('u'), true) => self.typed.clear(),
            (KeyCode::Backspace, _) => drop(self.typed.pop()),
            (KeyCode::Char(character), false) if takes_text && self.typed.len() < line::LONGEST_LINE => {
                self.typed.push(character)
            }
            (KeyCode::Enter, _) if takes_text => match line::parse(&std::mem::take(&mut self.typed)) {
                Some(answer) => return hold.map(|id| Intent::Answer(id, answer)),
                None => self.notice = "type a choice, then Enter".into(),
            },
            _ => {}
        }
        None
    }

    fn step(&mut self, by: isize) {
        let index: Option<usize> = self.selection().and_then(|(index, _)| index.checked_add_signed(by));
        if let Some(key) = index.and_then(|index| self.items().nth(index)).map(|item| item.key()) {
            self.select(Some(key));
            self.moved = None;
        }
    }

    fn select(&mut self, key: Option<Key>) {
        (self.selected, self.typed, self.scroll) = (key, String::new(), 0);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::person::Scope;

    fn snapshot(holds: &[&Hold]) -> Snapshot {
        let holds = holds.iter().copied().cloned().collect();
        let sandbox = Sandbox { id: "one".into(), supervisor: 1, status: Default::default(), holds };
        Snapshot { sandboxes: vec![(sandbox, Vec::new())], ..Snapshot::default() }
    }

    #[test]
    fn an_answer_stays_with_the_hold_that_it_was_typed_for() {
        let [first, second] = [(); 2].map(|()| Hold::example());
        for (later, expected) in [
            (vec![&second, &first], Some(Intent::Answer(first.id, Answer::Approve(Scope::Once)))),
            (vec![&second], None),
        ] {
            let mut model = Model::default();
            model.update(snapshot(&[&first]));
            model.moved = None;
            model.press(KeyCode::Char('y').into());
            model.update(snapshot(&later));
            model.moved = None;
            assert_eq!(model.press(KeyCode::Enter.into()), expected);
        }
    }

    #[test]
    fn keys_that_come_with_a_new_hold_do_not_answer_it() {
        let mut model = Model::default();
        model.update(snapshot(&[]));
        model.moved = None;
        model.update(snapshot(&[&Hold::example()]));
        // However slowly this test runs, it is within the gap.
        model.moved = model.moved.map(|time| time + Duration::from_secs(3600));
        assert!(model.selection().unwrap().1.hold.is_some());
        assert_eq!([KeyCode::Char('y'), KeyCode::Enter].map(|key| model.press(key.into())), [None, None]);
    }
}
