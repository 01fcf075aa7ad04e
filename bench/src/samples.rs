//! The promise about stored results: a file of each format is in `samples/`, and is never edited.
//! A release may add fields. To drop, rename or redefine one, it needs a new version and a new sample.

use serde_json::Value;

/// These must be there, but what they say is no part of a format.
const FREE_TO_CHANGE: [&str; 3] = ["machine", "title", "limit"];

/// Panics, naming the field, unless `written` holds everything that `sample` does.
#[track_caller]
pub(crate) fn assert_holds(written: &Value, sample: &str) {
    let sample = serde_json::from_str(sample).unwrap();
    assert_eq!(lost(written, &sample), None, "in {written:#}");
}

/// The path of the first thing that is lost. Lists may grow, and change their order.
fn lost(written: &Value, sample: &Value) -> Option<String> {
    match (written, sample) {
        (Value::Object(written), Value::Object(sample)) => sample.iter().find_map(|(name, old)| {
            let rest = match written.get(name) {
                None => String::new(),
                Some(_) if FREE_TO_CHANGE.contains(&name.as_str()) => return None,
                Some(new) => lost(new, old)?,
            };
            Some(format!("/{name}{rest}"))
        }),
        (Value::Array(written), Value::Array(sample)) => {
            let is_lost = |old| written.iter().all(|new| lost(new, old).is_some());
            let index = sample.iter().position(is_lost)?;
            let rest = written.get(index).and_then(|new| lost(new, &sample[index]));
            Some(format!("/{index}{}", rest.unwrap_or_default()))
        }
        _ => (written != sample).then(String::new),
    }
}

#[test]
fn a_field_may_be_added_but_not_dropped_or_changed() {
    use serde_json::json;
    let sample = json!({"rows": [{"a": 1}]});
    assert_eq!(
        lost(&json!({"rows": [{}, {"a": 1, "b": 2}]}), &sample),
        None
    );
    for row in [json!({"b": 1}), json!({"a": 2})] {
        assert_eq!(lost(&json!({"rows": [row]}), &sample).unwrap(), "/rows/0/a");
    }
}
