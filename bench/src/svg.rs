//! Static SVG charts that need no script, font or style sheet.

use crate::table::figure;

const WIDTH: f64 = 460.0;
/// Told apart with the common kinds of colour blindness.
const COLOURS: [&str; 8] = [
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#222222", "#56b4e9", "#d55e00", "#f0e442",
];
const LEGEND_COLUMNS: usize = 3;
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
        // A bold letter is at most about 0.6 of its size wide.
        let size = ((WIDTH - 20.0) / 0.6 / title.chars().count() as f64).min(13.0);
        let body = format!(
            r#"<text x="10" y="20" font-size="{size:.1}" font-weight="bold">{}</text>"#,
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

    /// Named lines on axes that start at zero; `None` if there is no point to draw.
    pub(crate) fn lines(
        title: &str,
        x_name: &str,
        series: &[(&str, Vec<(f64, f64)>)],
    ) -> Option<Self> {
        let drawn = Vec::from_iter(series.iter().filter(|(_, points)| !points.is_empty()));
        let top = 36.0 + 16.0 * drawn.len().div_ceil(LEGEND_COLUMNS) as f64;
        let (left, right, bottom) = (58.0, WIDTH - 24.0, top + 168.0);
        let points = || series.iter().flat_map(|(_, points)| points);
        let x_ticks = ticks(points().map(|point| point.0).reduce(f64::max)?);
        let y_ticks = ticks(points().map(|point| point.1).reduce(f64::max)?);
        let (x_end, y_end) = (*x_ticks.last()?, *y_ticks.last()?);
        let place = |(x, y): (f64, f64)| {
            (
                left + x / x_end * (right - left),
                bottom - y / y_end * (bottom - top),
            )
        };

        let mut chart = Self::new(title, bottom + 48.0);
        for tick in y_ticks {
            chart.line([place((0.0, tick)), place((x_end, tick))], "#ddd", 1.0);
            chart.text(
                (left - 6.0, place((0.0, tick)).1 + 4.0),
                "end",
                &(tick as f32).to_string(),
            );
        }
        for tick in x_ticks {
            chart.text(
                (place((tick, 0.0)).0, bottom + 16.0),
                "middle",
                &(tick as f32).to_string(),
            );
        }
        chart.text(
            (f64::midpoint(left, right), bottom + 33.0),
            "middle",
            x_name,
        );
        for (index, (name, points)) in drawn.into_iter().enumerate() {
            let colour = COLOURS[index % COLOURS.len()];
            let x = left + 125.0 * (index % LEGEND_COLUMNS) as f64;
            let y = 35.0 + 16.0 * (index / LEGEND_COLUMNS) as f64;
            chart.line([(x, y), (x + 14.0, y)], colour, 3.0);
            chart.text((x + 19.0, y + 4.0), "start", name);
            chart.line(points.iter().copied().map(place), colour, 2.0);
            for (x, y) in points
                .iter()
                .copied()
                .map(place)
                .filter(|_| points.len() <= 20)
            {
                chart.body +=
                    &format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{colour}"/>"#);
            }
        }
        Some(chart)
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

/// Round numbers from zero to at least `max`.
fn ticks(max: f64) -> Vec<f64> {
    let max = if max > 0.0 { max } else { 1.0 };
    let magnitude = 10_f64.powf((max / 5.0).log10().floor());
    let step = [1.0, 2.0, 5.0]
        .into_iter()
        .find(|factor| factor * magnitude * 5.0 >= max)
        .unwrap_or(10.0)
        * magnitude;
    (0..=(max / step).ceil() as u32)
        .map(|index| f64::from(index) * step)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fourth_and_a_fifth_line_are_named_in_a_second_row() {
        let series = ["a", "b", "c", "d", "e"].map(|name| (name, vec![(1.0, 1.0)]));
        let body = Chart::lines("", "", &series).unwrap().body;
        assert!(body.contains(r#"<text x="77.0" y="55.0" text-anchor="start">d<"#));
        assert!(body.contains(r#"<text x="202.0" y="55.0" text-anchor="start">e<"#));
        assert_eq!(body.matches("<circle").count(), 5);
    }

    #[test]
    fn axes_end_on_round_numbers() {
        assert_eq!(ticks(100.0), [0.0, 20.0, 40.0, 60.0, 80.0, 100.0]);
        assert_eq!(ticks(1234.0), [0.0, 500.0, 1000.0, 1500.0]);
        assert_eq!(ticks(0.0).last(), Some(&1.0));
    }
}
