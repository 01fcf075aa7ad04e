//! Static SVG charts that need no script, font or style sheet.

use crate::table::figure;

pub(crate) const WIDTH: f64 = 460.0;
/// Told apart with the common kinds of colour blindness.
pub(crate) const COLOURS: [&str; 4] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7"];
const GREY: &str = "#a8b0b9";

/// Makes any text safe inside an HTML or SVG element or quoted attribute.
pub(crate) fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&#39;")
}

pub(crate) struct Chart {
    height: f64,
    body: String,
}

pub(crate) struct Bar {
    pub(crate) label: String,
    pub(crate) value: f64,
    /// Drawn as a whisker.
    pub(crate) range: Option<(f64, f64)>,
    pub(crate) highlighted: bool,
}

impl Chart {
    fn new(title: &str, height: f64) -> Self {
        let body = format!(
            r#"<text x="10" y="20" font-size="13" font-weight="bold">{}</text>"#,
            escape(title)
        );
        Self { height, body }
    }

    fn text(&mut self, (x, y): (f64, f64), anchor: &str, text: &str) {
        self.body += &format!(
            r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#,
            escape(text)
        );
    }

    fn line(&mut self, points: impl IntoIterator<Item = (f64, f64)>, colour: &str, width: f64) {
        let points: String = points
            .into_iter()
            .map(|(x, y)| format!("{x:.1},{y:.1} "))
            .collect();
        self.body += &format!(
            r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{width}"/>"#
        );
    }

    /// Horizontal bars from zero.
    pub(crate) fn bars(title: &str, bars: &[Bar]) -> Self {
        const LEFT: f64 = 125.0;
        let mut chart = Self::new(title, 42.0 + 22.0 * bars.len() as f64);
        let end = |bar: &Bar| bar.range.map_or(bar.value, |(_, high)| high);
        let longest = bars.iter().map(end).fold(f64::MIN_POSITIVE, f64::max);
        let x = |value: f64| LEFT + value.max(0.0) / longest * (WIDTH - LEFT - 60.0);
        for (row, bar) in bars.iter().enumerate() {
            let y = 42.0 + 22.0 * row as f64;
            chart.text((LEFT - 8.0, y + 4.0), "end", &bar.label);
            chart.line(
                [(LEFT, y), (x(bar.value), y)],
                if bar.highlighted { COLOURS[0] } else { GREY },
                16.0,
            );
            if let Some((low, high)) = bar.range {
                chart.line([(x(low), y), (x(high), y)], "#222", 1.5);
            }
            chart.text((x(end(bar)) + 6.0, y + 4.0), "start", &figure(bar.value));
        }
        chart
    }

    /// One picture of the charts, `columns` across.
    pub(crate) fn grid(charts: &[Self], columns: usize) -> String {
        let (mut body, mut top) = (String::new(), 0.0);
        for row in charts.chunks(columns) {
            for (column, chart) in row.iter().enumerate() {
                let left = WIDTH * column as f64;
                body += &format!(
                    "<g transform=\"translate({left} {top})\">{}</g>\n",
                    chart.body
                );
            }
            top += row.iter().map(|chart| chart.height).fold(0.0, f64::max);
        }
        let width = WIDTH * columns.min(charts.len()) as f64;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {top}\" width=\"{width}\" role=\"img\" \
             font-family=\"sans-serif\" font-size=\"12\" fill=\"#222\">\n\
             <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{body}</svg>\n"
        )
    }
}
