//! Usage as CSV, in which a name stays text: no spreadsheet runs it, or turns it into a number.

use otela_common::spreadsheet::as_text;

use crate::store::{Counts, Dimension, UsageRow};

pub(super) fn csv(group_by: &[Dimension], rows: &[UsageRow]) -> Vec<u8> {
    let mut table = csv::Writer::from_writer(Vec::new());
    let mut add = |cells: Vec<String>| {
        table
            .write_record(cells)
            .expect("rows are equally long, and in memory")
    };
    let names = group_by
        .iter()
        .flat_map(|it| it.fields())
        .chain(&Counts::NAMES);
    add(names.map(ToString::to_string).collect());
    for row in rows {
        let mut cells = Vec::new();
        for dimension in group_by {
            let is_time = matches!(dimension, Dimension::Day | Dimension::Hour);
            let texts = row.texts(*dimension).into_iter();
            cells.extend(texts.map(|it| if is_time { it.to_owned() } else { as_text(it) }));
        }
        cells.extend(row.counts.values().map(|count| count.to_string()));
        add(cells);
    }
    let bytes = table.into_inner().expect("memory can be written");
    // Without the mark, Excel reads UTF-8 in a code page.
    match bytes.is_ascii() {
        true => bytes,
        false => ["\u{FEFF}".as_bytes(), &bytes].concat(),
    }
}
