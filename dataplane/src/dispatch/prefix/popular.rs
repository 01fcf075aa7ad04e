//! A prefix that many requests share, such as a system prompt. Whoever brings it to another rank
//! does so for those that follow. Charged in full, nobody would, and a few ranks would run them all.

/// It is brought only to a rank that would run so many times fewer requests than its holder. Smaller
/// differences come and go by chance, and each copy takes cache.
pub(super) const IMBALANCE: u32 = 4;

/// The longest popular prefix of one prompt.
#[derive(Clone, Copy)]
pub(crate) struct Popular {
    /// The prompt's bytes after it.
    pub(super) own_bytes: u32,
    /// The requests on the rank that holds it.
    pub(super) running: u32,
}

impl Popular {
    /// The part of the `uncached` bytes that this prompt pays for, on a rank with so many requests.
    pub(crate) fn charge(self, uncached: f32, running: f32) -> f32 {
        let share = (running + 1.0) / self.running as f32;
        match share * IMBALANCE as f32 <= 1.0 {
            true => uncached - (1.0 - share) * (uncached - self.own_bytes as f32).max(0.0),
            false => uncached,
        }
    }
}
