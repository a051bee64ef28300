//! A report as SVG bar charts.

use std::fs;
use std::path::Path;

use super::target::Verdict;
use super::{NEXMARK_TITLE, Report, RowReport, three_digits};
use crate::Result;
use crate::rows::Metric;

const WIDTH: f64 = 900.0;
/// Titles go to the left of the bars, and figures to the right.
const LEFT: f64 = 350.0;
const SPAN: f64 = 450.0;
const TOP: f64 = 68.0;
const BAR: f64 = 14.0;

const INK: &str = "#1f2328";
const GRID: &str = "#d8dee4";
const LOGMILL: &str = "#0b6bcb";
const KAFKA: &str = "#9aa4af";
const SHORT: &str = "#d9730d";

/// Writes each chart that has a row.
pub fn write(report: &Report, directory: &Path) -> Result<()> {
    let rows = |keep: fn(&RowReport) -> bool| {
        Vec::from_iter(report.rows.iter().filter(|row| row.ratio.is_some() && keep(row)))
    };
    let rates = rows(|row| row.metric == Metric::PerSecond && !row.name.starts_with("nexmark"));
    let charts = [
        ("ratios.svg", ratios(report)),
        ("throughput.svg", pairs("Throughput: longer is better", &rates)),
        (
            "nexmark.svg",
            pairs("Nexmark, events a second: longer is better", &rows(|row| row.name.starts_with("nexmark"))),
        ),
        (
            "latency.svg",
            pairs(
                "Latency at p99, time and memory: shorter is better",
                &rows(|row| row.metric != Metric::PerSecond),
            ),
        ),
    ];
    fs::create_dir_all(directory)?;
    for (name, chart) in charts {
        chart.map_or(Ok(()), |chart| fs::write(directory.join(name), chart.finish()))?;
    }
    Ok(())
}

/// Every ratio on one logarithmic axis, from a line where the two are equal.
fn ratios(report: &Report) -> Option<Svg> {
    const STEP: f64 = 22.0;
    let rows =
        report.rows.iter().filter_map(|row| Some((row.title.as_str(), row.ratio?, row.verdict.as_ref()?)));
    let mean = report.nexmark.iter().map(|mean| (NEXMARK_TITLE, mean.ratio, &mean.verdict));
    let bars: Vec<(&str, f64, &Verdict)> = rows.chain(mean).collect();
    let marks =
        || bars.iter().flat_map(|(_, ratio, verdict)| [*ratio, verdict.ratio.unwrap_or(1.0)]).map(f64::log2);
    let (low, high) = (marks().reduce(f64::min)?.floor().min(0.0), marks().reduce(f64::max)?.ceil().max(1.0));
    let x = |ratio: f64| LEFT + SPAN * (ratio.log2() - low) / (high - low);

    let height = STEP * bars.len() as f64;
    let title = format!("How many times better Logmill is than Kafka {}", report.kafka_version);
    let mut svg = Svg::new(&title, &[("met", LOGMILL), ("short", SHORT), ("target", INK)], height + 20.0);
    for power in low as i32..=high as i32 {
        let (ratio, times) = (2_f64.powi(power), 2_f64.powi(power.abs()));
        svg.rect(x(ratio), TOP - 4.0, 1.0, height, if power == 0 { INK } else { GRID });
        svg.text(
            x(ratio),
            TOP + height,
            "middle",
            &if power < 0 { format!("1/{times}") } else { format!("{times}×") },
        );
    }
    for (index, (title, ratio, verdict)) in bars.iter().enumerate() {
        let (y, colour) =
            (TOP + STEP * index as f64, if verdict.met == Some(false) { SHORT } else { LOGMILL });
        svg.text(LEFT - 10.0, y, "end", title);
        svg.rect(x(ratio.min(1.0)), y, (x(*ratio) - x(1.0)).abs(), BAR, colour);
        verdict.ratio.iter().for_each(|&target| svg.rect(x(target) - 1.0, y - 2.0, 3.0, BAR + 4.0, INK));
        svg.text(LEFT + SPAN + 12.0, y, "start", &format!("{}×", three_digits(*ratio)));
    }
    Some(svg)
}

/// Both sides' medians, with the range of their runs. Units differ, so each row has a scale of its own.
fn pairs(title: &str, rows: &[&RowReport]) -> Option<Svg> {
    const STEP: f64 = 2.0 * BAR + 14.0;
    rows.first()?;
    let mut svg = Svg::new(title, &[("Logmill", LOGMILL), ("Kafka", KAFKA)], STEP * rows.len() as f64);
    for (index, row) in rows.iter().enumerate() {
        let (top, ours, theirs) = (TOP + STEP * index as f64, row.logmill.as_ref()?, row.kafka.as_ref()?);
        let length = |figure: f64| SPAN * figure / ours.range().1.max(theirs.range().1);
        svg.text(LEFT - 10.0, top + BAR / 2.0, "end", &row.title);
        for (side, y, colour) in [(ours, top, LOGMILL), (theirs, top + BAR + 1.0, KAFKA)] {
            let (least, most) = side.range();
            svg.rect(LEFT, y, length(side.figure()).max(1.0), BAR, colour);
            svg.rect(LEFT + length(least), y + BAR / 2.0, length(most - least), 1.0, INK);
            svg.text(LEFT + length(most) + 6.0, y, "start", &row.metric.show(side.figure()));
        }
    }
    Some(svg)
}

struct Svg(Vec<String>);

impl Svg {
    /// It has a white ground, so that it can be read on a dark page too.
    fn new(title: &str, legend: &[(&str, &str)], body_height: f64) -> Self {
        let height = TOP + body_height + 8.0;
        let mut svg = Self(vec![format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" role="img"><title>{}</title>"#,
            escaped(title)
        )]);
        svg.rect(0.0, 0.0, WIDTH, height, "#ffffff");
        svg.0.push(format!(
            r#"<text x="16" y="26" font-size="15" font-weight="bold" fill="{INK}">{}</text>"#,
            escaped(title)
        ));
        for (index, (name, colour)) in legend.iter().enumerate() {
            let x = LEFT + 90.0 * index as f64;
            svg.rect(x, 40.0, BAR, BAR, colour);
            svg.text(x + BAR + 6.0, 40.0, "start", name);
        }
        svg
    }

    fn rect(&mut self, x: f64, y: f64, width: f64, height: f64, colour: &str) {
        self.0.push(format!(
            r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" fill="{colour}"/>"#
        ));
    }

    /// In line with a bar whose top is `y`.
    fn text(&mut self, x: f64, y: f64, anchor: &str, text: &str) {
        let (y, text) = (y + BAR - 3.0, escaped(text));
        self.0.push(format!(
            r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="{INK}">{text}</text>"#
        ));
    }

    fn finish(self) -> String {
        self.0.join("\n") + "\n</svg>\n"
    }
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
