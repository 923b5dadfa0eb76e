//! Draws the model.

use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Style, Stylize},
    text::{Line, Span},
    widgets::{Block, BorderType, List, ListState, Padding, Paragraph},
};

use super::model::{Item, Model};
use crate::{
    person::{
        Budget, Hold,
        prompt::{self, Row, Tone},
        screen,
    },
    text::Escaped,
};

const BAR_CELLS: usize = 10;
/// The share of a budget from which it is shown as a warning.
const WARNING_SHARE: f64 = 0.8;
const LEAST_WIDTH: u16 = 40;
const LEAST_HEIGHT: u16 = 16;
/// The height from which steps are shown below the processes.
const TWO_PANES: u16 = 8;

pub fn draw(frame: &mut Frame<'_>, model: &mut Model) {
    let area: Rect = frame.area();
    if area.width < LEAST_WIDTH || area.height < LEAST_HEIGHT {
        // Nothing can be answered that cannot be read.
        model.typed.clear();
        return frame.render_widget(format!("needs {LEAST_WIDTH}x{LEAST_HEIGHT}"), area);
    }
    let hold = model.selection().and_then(|(_, item)| item.hold);
    let (is_asking, menu) =
        (hold.is_some(), hold.map(|hold| screen::menu(hold, area.width.into())).unwrap_or_default());
    let rows: usize = (model.items().count() + model.snapshot.failures.len()).clamp(1, usize::from(area.height / 4));
    let [list, body, choices, input]: [Rect; 4] = area.layout(&Layout::vertical([
        Constraint::Length(rows as u16 + 2),
        Constraint::Fill(1),
        Constraint::Length(menu.len() as u16),
        Constraint::Length(1),
    ]));
    draw_list(frame, model, list);
    if let Some((_, item)) = model.selection() {
        let [above, below]: [Rect; 2] = body.layout(&Layout::vertical([Constraint::Fill(2), Constraint::Fill(1)]));
        draw_sandbox(frame, item, if is_asking { below } else { body });
        model.scroll = item.hold.map_or(0, |hold| draw_hold(frame, hold, model.scroll, above));
    }
    frame.render_widget(Paragraph::new(menu.into_iter().map(styled).collect::<Vec<Line<'_>>>()), choices);
    draw_input(frame, model, is_asking, input);
}

fn pane(title: &str) -> Block<'static> {
    Block::bordered().border_type(BorderType::Rounded).padding(Padding::horizontal(1)).title(format!(" {title} "))
}

fn styled((tone, text): Row) -> Line<'static> {
    let style: Style = match tone {
        Tone::Plain => Style::new(),
        Tone::Strong => Style::new().bold(),
        Tone::Faint => Style::new().dim(),
        Tone::Warning => Style::new().yellow(),
        Tone::Added => Style::new().green(),
        Tone::Removed => Style::new().red(),
    };
    Line::styled(text, style)
}

fn draw_list(frame: &mut Frame<'_>, model: &Model, area: Rect) {
    let row = |Item { sandbox, hold, .. }: Item<'_>| match hold {
        Some(hold) => (Tone::Warning, format!("  {}  {:>7}  {}", hold.id, prompt::age(hold), prompt::headline(hold))),
        None => (
            Tone::Plain,
            format!("{}  {}  {}", Escaped::new(&sandbox.id), sandbox.status.workspace, sandbox.status.command),
        ),
    };
    let failures = model.snapshot.failures.iter().map(|failure| (Tone::Removed, failure.clone()));
    let mut rows: Vec<Row> = model.items().map(row).chain(failures).collect();
    if rows.is_empty() {
        rows.push((Tone::Faint, "No sandbox is running. Start one with `syshold run -- COMMAND`.".into()));
    }
    let held: usize = model.items().filter(|item| item.hold.is_some()).count();
    let block: Block<'_> = pane(&format!("syshold: {} running, {held} held", model.snapshot.sandboxes.len()))
        .title_bottom(Line::from(" ↑↓ select  q quit ").right_aligned());
    let list: List<'_> = List::new(rows.into_iter().map(styled)).block(block).highlight_style(Style::new().reversed());
    let mut state: ListState = ListState::default().with_selected(model.selection().map(|(index, _)| index));
    frame.render_stateful_widget(list, area, &mut state);
}

/// Gives how far it really scrolled.
fn draw_hold(frame: &mut Frame<'_>, hold: &Hold, scroll: u16, area: Rect) -> u16 {
    let mut block: Block<'_> = pane(&format!("hold {}", hold.id)).border_style(Style::new().yellow());
    let inner: Rect = block.inner(area);
    let rows = std::iter::once((Tone::Strong, prompt::headline(hold))).chain(prompt::describe(hold));
    let folded = |(tone, text): Row| {
        prompt::fold(&text, inner.width.into(), usize::MAX).into_iter().map(move |line| (tone, line))
    };
    let lines: Vec<Line<'_>> = rows.flat_map(folded).map(styled).collect();
    let hidden: u16 = u16::try_from(lines.len()).unwrap_or(u16::MAX).saturating_sub(inner.height);
    let scroll: u16 = scroll.min(hidden);
    if scroll < hidden {
        block = block.title_bottom(Line::from(format!(" PgDn for {} more ", hidden - scroll)).right_aligned());
    }
    frame.render_widget(Paragraph::new(lines).scroll((scroll, 0)).block(block), area);
    scroll
}

fn draw_sandbox(frame: &mut Frame<'_>, Item { sandbox, processes, steps, .. }: Item<'_>, area: Rect) {
    let [spent, panes]: [Rect; 2] = area.layout(&Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]));
    frame.render_widget(sandbox.status.budgets.iter().map(budget).collect::<Line<'_>>(), spent);
    let [left, right]: [Rect; 2] = panes.layout(&Layout::horizontal([Constraint::Fill(1); 2]));
    let shares = [Constraint::Fill(1), Constraint::Fill(u16::from(!steps.is_empty() && left.height >= TWO_PANES))];
    let [upper, lower] = left.layout(&Layout::vertical(shares));
    frame.render_widget(List::new(processes.iter().map(String::as_str)).block(pane("processes")), upper);
    frame.render_widget(List::new(steps.iter().map(String::as_str)).block(pane("latest steps")), lower);
    let latest = sandbox.status.recent.iter().rev().map(String::as_str);
    frame.render_widget(List::new(latest).block(pane("latest decisions")), right);
}

fn budget(Budget { name, used, limit }: &Budget) -> Span<'static> {
    let amount = |value: f64| format!("{value:.*}", if value.fract() == 0.0 { 0 } else { 2 });
    let Some(limit) = limit else { return format!("  {name} {}", amount(*used)).into() };
    let share: f64 = (used / limit).min(1.0);
    let full: usize = (share * BAR_CELLS as f64) as usize;
    let bar: String = "█".repeat(full) + &"░".repeat(BAR_CELLS - full);
    let text: Span<'_> = format!("  {name} {bar} {}/{}", amount(*used), amount(*limit)).into();
    if share >= WARNING_SHARE { text.yellow() } else { text }
}

fn draw_input(frame: &mut Frame<'_>, model: &Model, is_asking: bool, area: Rect) {
    frame.render_widget(Line::from(model.notice.as_str()).dim().right_aligned(), area);
    if is_asking {
        let line: Line<'_> = Line::from(vec!["Allow? ".bold(), format!("{} ", Escaped::new(&model.typed)).into()]);
        let width: u16 = line.width() as u16;
        frame.set_cursor_position((width.min(area.width) - 1, area.y));
        let room: Rect = Rect { width: width.min(area.width), ..area };
        frame.render_widget(Paragraph::new(line).not_dim().scroll((0, width.saturating_sub(area.width))), room);
    }
}
