use super::*;

/// The keys of a store, and the digest of the file that it last took in.
#[derive(Default)]
struct Keys {
    stored: HashMap<String, Stored>,
    last: String,
    is_shared: bool,
}

impl Keys {
    /// Each word is `ID=DIGEST`, with `!` behind it if it is revoked. No word stands for no file.
    /// Returns the keys that work afterwards, in the same form.
    fn take_in(&mut self, words: &str) -> String {
        let entry = |word: &str| {
            let (id, sha256) = word.trim_end_matches('!').split_once('=').unwrap();
            FileKey {
                id: id.to_owned(),
                sha256: sha256.to_owned(),
                terms: KeyTerms::default(),
                created_at: Time(0),
                revoked_at: word.ends_with('!').then_some(Time(1)),
            }
        };
        let file = FileKeys {
            path: String::new(),
            digest: words.to_owned(),
            keys: words.split_whitespace().map(entry).collect(),
        };
        let before = self.stored.clone();
        let merged = merge(&before, &file, (!self.is_shared).then_some(&self.last)).unwrap();
        self.stored
            .extend(merged.into_iter().map(|(id, key)| (id.clone(), key)));
        self.last = file.digest;
        let live = self
            .stored
            .iter()
            .filter(|(_, key)| key.revoked_at.is_none());
        let mut live =
            Vec::from_iter(live.map(|(id, key)| format!("{id}={}", key.secrets[0].sha256)));
        live.sort();
        live.join(" ")
    }

    fn key(&mut self, id: &str) -> &mut Stored {
        self.stored.get_mut(id).unwrap()
    }

    fn revoke(&mut self, id: &str) {
        let key = self.key(id);
        (key.revoked_at, key.file) = (Some(Time(1)), None);
    }
}

#[test]
fn a_file_that_is_back_is_followed_again_and_undoes_no_change() {
    let mut keys = Keys::default();
    keys.take_in("a=1 b=2 c=3 d=4");
    keys.key("a").terms.rate = Some(5.0);
    assert_eq!(keys.take_in(""), "a=1 b=2 c=3 d=4");
    assert_eq!(keys.take_in("a=1 b=7 c=3"), "a=1 b=7 c=3");
    assert_eq!(keys.key("a").terms.rate, Some(5.0));
    assert_eq!(keys.take_in("a=1 b=7 d=4"), "a=1 b=7 d=4");
}

#[test]
fn a_new_file_ends_no_key_of_one_that_was_lost() {
    let mut keys = Keys::default();
    for words in ["a=1", "", "b=2 c=3", ""] {
        keys.take_in(words);
    }
    assert_eq!(keys.take_in("b=2"), "a=1 b=2");
    assert_eq!(keys.take_in("b=2 z=1"), "b=2 z=1");
}

#[test]
fn no_id_brings_back_a_secret_that_was_revoked() {
    let mut keys = Keys::default();
    keys.take_in("a=1 b=2");
    assert_eq!(keys.take_in("c=1 b=2"), "b=2 c=1");
    keys.revoke("c");
    for words in ["a=1 b=2", "d=1 b=2"] {
        assert_eq!(keys.take_in(words), "b=2");
    }
    assert_eq!(keys.take_in("b=1"), "");
}

#[test]
fn in_a_shared_store_a_secret_has_one_key_which_any_id_revokes() {
    let mut keys = Keys {
        is_shared: true,
        ..Keys::default()
    };
    keys.take_in("a=1 b=2");
    keys.revoke("b");
    assert_eq!(keys.take_in("c=1 d=2"), "a=1");
    assert_eq!(keys.take_in("c=1!"), "");
}
