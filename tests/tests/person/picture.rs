//! Draws a screen as SVG, for the docs.

use std::{env, fmt::Write, fs};

use crate::terminal::COLUMNS;

const CELL_WIDTH: usize = 8;
const CELL_HEIGHT: usize = 16;
const MARGIN: usize = 12;
const PAPER: &str = "#1c1f26";

/// Rewrites `docs/images/NAME.svg` if `SYSHOLD_PICTURES` is set.
pub fn save(name: &str, screen: &vt100::Screen) {
    if env::var_os("SYSHOLD_PICTURES").is_some() {
        fs::write(format!("{}/../docs/images/{name}.svg", env!("CARGO_MANIFEST_DIR")), svg(screen)).unwrap();
    }
}

fn svg(screen: &vt100::Screen) -> String {
    let rows = screen.rows(0, COLUMNS).collect::<Vec<_>>().iter().rposition(|row| !row.is_empty()).unwrap() + 1;
    let (width, height) = (usize::from(COLUMNS) * CELL_WIDTH + 2 * MARGIN, rows * CELL_HEIGHT + 2 * MARGIN);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' font-size='13.3' \
         font-family='DejaVu Sans Mono, Menlo, Consolas, monospace' xml:space='preserve'>\n\
         <rect width='100%' height='100%' rx='6' fill='{PAPER}'/>\n"
    );
    for row in 0..rows {
        let cells: Vec<_> = (0..COLUMNS).map(|column| screen.cell(row as u16, column).unwrap()).collect();
        let (mut x, y) = (MARGIN, MARGIN + row * CELL_HEIGHT);
        for run in cells.chunk_by(|a, b| style(a) == style(b)) {
            let (mut ink, weight, is_inverse) = style(run[0]);
            if is_inverse {
                let width = run.len() * CELL_WIDTH;
                writeln!(svg, "<rect x='{x}' y='{y}' width='{width}' height='{CELL_HEIGHT}' fill='{ink}'/>").unwrap();
                ink = PAPER;
            }
            let text: String = run.iter().map(|cell| if cell.has_contents() { cell.contents() } else { " " }).collect();
            let (length, text) = (text.trim_end().chars().count() * CELL_WIDTH, text.trim_end());
            if length > 0 {
                let (text, y) = (text.replace('&', "&amp;").replace('<', "&lt;"), y + CELL_HEIGHT * 3 / 4);
                let place = format!("x='{x}' y='{y}' textLength='{length}'");
                writeln!(svg, "<text {place} fill='{ink}' font-weight='{weight}'>{text}</text>").unwrap();
            }
            x += run.len() * CELL_WIDTH;
        }
    }
    svg + "</svg>\n"
}

fn style(cell: &vt100::Cell) -> (&'static str, &'static str, bool) {
    let ink = match cell.fgcolor() {
        vt100::Color::Idx(1) => "#f07178",
        vt100::Color::Idx(2) => "#98c379",
        vt100::Color::Idx(3) => "#e5c07b",
        _ if cell.dim() => "#8b93a3",
        _ => "#dcdfe4",
    };
    (ink, if cell.bold() { "bold" } else { "normal" }, cell.inverse())
}
