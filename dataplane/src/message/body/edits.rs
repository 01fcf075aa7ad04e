//! Changes that are made to a body as it is sent. The body itself is neither changed nor copied.

use std::ops::Range;
use std::rc::Rc;

#[derive(Clone, Debug)]
struct Edit {
    place: Range<usize>,
    text: Vec<u8>,
}

/// Parts of one body, each with what is sent in its place. They are sorted, and do not overlap.
#[derive(Clone, Debug, Default)]
pub(crate) struct Edits(Option<Rc<Vec<Edit>>>);

impl Edits {
    fn all(&self) -> &[Edit] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    /// Sends `text` instead of what is at `place`, or of an earlier edit there. At an empty place it
    /// follows earlier ones.
    pub(crate) fn replace(&mut self, place: Range<usize>, text: impl Into<Vec<u8>>) {
        let all = Rc::make_mut(self.0.get_or_insert_default());
        all.retain(|it| it.place.end <= place.start || place.end <= it.place.start);
        let at = all.partition_point(|it| it.place.end <= place.start);
        let text = text.into();
        all.insert(at, Edit { place, text });
    }

    /// Gives a JSON object's member this value, which is JSON. `place` is its present value's, and
    /// `end` that of the object's closing brace.
    pub(crate) fn set(&mut self, name: &str, place: Option<Range<usize>>, end: usize, value: &str) {
        match place {
            Some(place) => self.replace(place, value),
            None => self.replace(end..end, format!(",\"{name}\":{value}")),
        }
    }

    /// What is sent for `place` in `body`.
    pub(crate) fn text_at<'a>(&'a self, body: &'a [u8], place: Range<usize>) -> &'a [u8] {
        let edit = self.all().iter().find(|edit| edit.place == place);
        edit.map_or(&body[place], |edit| &edit.text)
    }

    /// The length of `body` as it is sent.
    #[inline]
    pub(crate) fn length(&self, body: &[u8]) -> usize {
        let grow = |length, edit: &Edit| length - edit.place.len() + edit.text.len();
        self.all().iter().fold(body.len(), grow)
    }

    /// What is sent of `body` after `sent` bytes, up to the next seam. It is empty only at the end.
    #[inline]
    pub(crate) fn segment<'a>(&'a self, body: &'a [u8], mut sent: usize) -> &'a [u8] {
        let mut start = 0;
        for Edit { place, text } in self.all() {
            for part in [&body[start..place.start], text] {
                if sent < part.len() {
                    return &part[sent..];
                }
                sent -= part.len();
            }
            start = place.end;
        }
        &body[start + sent..]
    }
}

/// A body with its edits.
#[derive(Default)]
pub(crate) struct Edited<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) edits: Edits,
}

impl<'a> From<&'a [u8]> for Edited<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        let edits = Edits::default();
        Self { bytes, edits }
    }
}

impl Edited<'_> {
    pub(crate) fn len(&self) -> usize {
        self.edits.length(self.bytes)
    }

    /// A copy of all that is sent.
    pub(crate) fn to_vec(&self) -> Vec<u8> {
        let mut whole = Vec::with_capacity(self.len());
        while let segment @ [_, ..] = self.edits.segment(self.bytes, whole.len()) {
            whole.extend_from_slice(segment);
        }
        whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_apply_in_the_order_of_their_places_and_a_later_one_wins() {
        let mut edited = Edited::from(&br#"{"model":"a","n":1}"#[..]);
        edited.edits.set("x", None, 18, "true");
        edited.edits.set("model", Some(9..12), 18, "\"first\"");
        let before = edited.edits.clone();
        edited.edits.set("n", Some(17..18), 18, "22");
        edited.edits.set("y", None, 18, "null");
        edited.edits.set("model", Some(9..12), 18, "\"b\"");
        let expected = br#"{"model":"b","n":22,"x":true,"y":null}"#;
        assert_eq!(
            (edited.to_vec(), edited.len()),
            (expected.to_vec(), expected.len())
        );
        for sent in 0..expected.len() {
            let segment = edited.edits.segment(edited.bytes, sent);
            assert!(!segment.is_empty() && expected[sent..].starts_with(segment));
        }
        assert_eq!(before.text_at(edited.bytes, 9..12), b"\"first\"");
    }
}
