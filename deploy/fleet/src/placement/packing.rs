//! Picks one offer for each model so that all fit the budgets, by local search. When the budgets
//! are all but full, branch and bound seldom finds such a pick in time.
//!
//! Each model in turn takes the offer whose price and fines are least. A budget's fine for each
//! GPU too many grows while it is exceeded, and slowly falls while it is not.

const MAX_SWEEPS: usize = 1000;
const RAISE: f64 = 1.1;
const EASE: f64 = 0.99;

pub(super) struct Offer {
    pub(super) price: f64,
    /// Its GPUs by budget, each budget once.
    pub(super) takes: Vec<(usize, f64)>,
}

/// Returns an index into each model's offers, or `None` if it finds no fit.
pub(super) fn pack(offers: &[Vec<Offer>], room: &[f64], first_fine: f64) -> Option<Vec<usize>> {
    let (mut left, mut fines) = (room.to_vec(), vec![first_fine; room.len()]);
    let mut picks = vec![0; offers.len()];
    for sweep in 0..MAX_SWEEPS {
        for (offers, pick) in offers.iter().zip(&mut picks) {
            if sweep > 0 {
                (offers[*pick].takes.iter()).for_each(|(budget, gpus)| left[*budget] += gpus);
            }
            let mut least = f64::INFINITY;
            for (index, offer) in offers.iter().enumerate() {
                let mut harm = offer.price;
                for (budget, gpus) in &offer.takes {
                    harm += fines[*budget] * (gpus - left[*budget].max(0.0)).max(0.0);
                }
                if harm < least {
                    (least, *pick) = (harm, index);
                }
            }
            (offers.get(*pick)?.takes.iter()).for_each(|(budget, gpus)| left[*budget] -= gpus);
        }
        if left.iter().all(|gpus| *gpus >= 0.0) {
            return Some(picks);
        }
        for (fine, gpus) in fines.iter_mut().zip(&left) {
            *fine *= if *gpus < 0.0 { RAISE } else { EASE };
        }
    }
    None
}
