//! A bar chart, as SVG, of the rows that compare with no sandbox.

use super::{
    report::{Ratio, Report},
    rows::{Backend, Contender, Row},
};

const BARS: [(Backend, &str, &str); 2] =
    [(Backend::Ebpf, "eBPF, guest instructions", "#0072b2"), (Backend::Seccomp, "seccomp, wall time", "#e69f00")];
const WIDTH: f64 = 800.0;
/// Where the bars start, and the length of the longest.
const LEFT: f64 = 330.0;
const LONGEST: f64 = 410.0;
const TOP: f64 = 40.0;
const BAR: f64 = 14.0;
const ROW: f64 = 38.0;

pub fn draw(report: &Report) -> String {
    let ratios = |row: &Row| BARS.map(|(backend, ..)| report.ratio(row, backend, Contender::Syshold));
    let rows: Vec<&Row> = report.rows.iter().filter(|row| row.baseline() == Contender::Bare).collect();
    let largest: f64 = rows.iter().flat_map(|row| ratios(row)).flatten().map(|ratio| ratio.high).fold(1.0, f64::max);
    let x = |ratio: f64| (LEFT + ratio / largest * LONGEST).round();
    let bottom: f64 = TOP + ROW * rows.len() as f64;

    let mut shapes: Vec<String> = vec![rectangle(0.0, 0.0, WIDTH, bottom + 24.0, "white")];
    for (index, (_, name, colour)) in BARS.into_iter().enumerate() {
        let left: f64 = LEFT + 220.0 * index as f64;
        shapes.extend([rectangle(left, 10.0, BAR, BAR, colour), text(left + 20.0, 22.0, "start", name)]);
    }
    for (index, row) in rows.into_iter().enumerate() {
        let top: f64 = TOP + ROW * index as f64;
        shapes.push(text(LEFT - 10.0, top + BAR + 4.0, "end", &row.title.replace('`', "")));
        for ((ratio, (.., colour)), y) in ratios(row).into_iter().zip(BARS).zip([top, top + BAR]) {
            let Some(Ratio { low, median, high, .. }) = ratio else { continue };
            shapes.push(rectangle(LEFT, y, x(median) - LEFT, BAR - 1.0, colour));
            shapes.push(rectangle(x(low), y + 6.0, x(high) - x(low), 1.0, "black"));
            shapes.push(text(x(high) + 6.0, y + 11.0, "start", &format!("{median:.2}")));
        }
    }
    shapes.push(rectangle(x(1.0), TOP - 6.0, 1.0, bottom - TOP + 6.0, "#444"));
    shapes.push(text(x(1.0), bottom + 14.0, "middle", "no sandbox"));
    let size: String = format!(r#"viewBox="0 0 {WIDTH} {}" font-family="sans-serif" font-size="13""#, bottom + 24.0);
    format!("<svg xmlns=\"http://www.w3.org/2000/svg\" {size}>\n{}\n</svg>\n", shapes.join("\n"))
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!(r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}"/>"#)
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(
        r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{}</text>"#,
        words.replace('&', "&amp;").replace('<', "&lt;")
    )
}
