//! Random text of a known length in tokens.

use std::iter;
use std::sync::LazyLock;

use fastrand::Rng;

/// With a space in front, each of these is one token in common tokenizers.
static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    "air area art back bank bed book box boy car case child city class cold day dog door early end eye face fact \
     family field fire fish food form friend game girl good great green ground group hand head heart high home \
     hour house idea job king land large law letter life light line long man map money month moon morning music \
     name new night number old open page paper part people place plan plant point power rain red river road rock \
     room school sea ship short side small snow song sound star state stone story street sun table team thing time \
     town tree voice wall warm water way week white wind window woman wood word work world year young"
        .split(' ')
        .collect()
});

/// A text that is decided but not yet written.
#[derive(Debug)]
pub(super) struct Words {
    pub(super) tokens: u32,
    /// The seeds of its leading blocks, which other texts may share.
    pub(super) blocks: Vec<u64>,
    pub(super) block_tokens: u32,
    /// The seed of the rest.
    pub(super) seed: u64,
}

impl Words {
    /// Roughly the length of the text.
    pub(super) fn bytes(&self) -> usize {
        5 * self.tokens as usize
    }

    pub(super) fn write(&self) -> String {
        let words = |seed| {
            // Neighbouring seeds must not give like words.
            let mut random = Rng::with_seed(seed).fork();
            iter::repeat_with(move || WORDS[random.usize(..WORDS.len())])
        };
        let block = |seed: &u64| words(*seed).take(self.block_tokens as usize);
        let all = self.blocks.iter().flat_map(block).chain(words(self.seed));
        Vec::from_iter(all.take(self.tokens as usize)).join(" ")
    }
}

/// A guess for a text that nobody has counted.
pub(super) fn tokens_in(text: &str) -> u32 {
    (text.len().div_ceil(4) as u32).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_block_ids_become_equal_text() {
        let words = |blocks: &[u64], seed| {
            let words = Words {
                tokens: 1100,
                blocks: blocks.to_vec(),
                block_tokens: 512,
                seed,
            };
            Vec::from_iter(words.write().split(' ').map(str::to_owned))
        };
        let (a, b, c) = (words(&[0, 1], 7), words(&[0, 2], 8), words(&[0, 1], 9));
        assert_eq!(a.len(), 1100);
        assert_eq!(a[..512], b[..512]);
        assert_ne!(a[512..520], b[512..520]);
        assert_eq!(a[..1024], c[..1024]);
        assert_ne!(a[1024..], c[1024..]);
    }
}
