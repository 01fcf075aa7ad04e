//! As much of JSON Schema as the document uses for shapes. A field that it does not name is a mismatch.

use serde_json::Value;

/// The error says where `value` differs.
pub(super) fn check(document: &Value, schema: &Value, value: &Value) -> Result<(), String> {
    let check = |schema: &Value, value: &Value| check(document, schema, value);
    let list = |name: &str| schema[name].as_array().map(Vec::as_slice);
    if let Some(target) = schema["$ref"].as_str() {
        return check(document.pointer(&target[1..]).expect(target), value);
    }
    assert_eq!(list("allOf"), None, "the document merges these");
    if let Some(choices) = list("oneOf").or(list("anyOf")) {
        let errors = Vec::from_iter(choices.iter().filter_map(|it| check(it, value).err()));
        return ensure(errors.len() < choices.len(), errors.join("; or "));
    }
    let is = |kind: &Value| match (kind.as_str(), value) {
        (Some("integer"), Value::Number(number)) => !number.is_f64(),
        (None, _)
        | (Some("null"), Value::Null)
        | (Some("boolean"), Value::Bool(_))
        | (Some("number"), Value::Number(_))
        | (Some("string"), Value::String(_))
        | (Some("array"), Value::Array(_))
        | (Some("object"), Value::Object(_)) => true,
        _ => false,
    };
    let is_of_type = list("type").map_or(is(&schema["type"]), |kinds| kinds.iter().any(is));
    let is_listed = list("enum").is_none_or(|words| words.contains(value));
    ensure(is_of_type && is_listed, format!("{value} is not {schema}"))?;
    for item in value.as_array().into_iter().flatten() {
        check(&schema["items"], item)?;
    }
    for name in list("required").into_iter().flatten() {
        let is_there = value.get(name.as_str().unwrap()).is_some();
        ensure(is_there, format!("{name} is missing"))?;
    }
    let fields = value.as_object().filter(|_| !schema["type"].is_null());
    for (name, field) in fields.into_iter().flatten() {
        let described = (schema["properties"].get(name)).or(schema.get("additionalProperties"));
        let outcome = described.map_or(Err("not described".to_owned()), |it| check(it, field));
        outcome.map_err(|cause| format!("{name}: {cause}"))?;
    }
    Ok(())
}

fn ensure(holds: bool, complaint: String) -> Result<(), String> {
    holds.then_some(()).ok_or(complaint)
}
