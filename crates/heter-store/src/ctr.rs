//! The settings of CTR rows.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::layout::field;

/// Floats that come before the vector in a CTR row: show, click and the scalar weight.
pub const CTR_HEAD: usize = 3;

/// Their fields.
pub(crate) const HEAD_FIELDS: [&str; CTR_HEAD] = [field::SHOW, field::CLICK, field::SCALAR_WEIGHTS];

/// Rows for click-through models: counts of shows and clicks, a scalar weight, and a vector that
/// takes no memory until the key has earned it.
///
/// A pull gives `dim + 3` floats a key: show, click, the scalar, and the vector or zeros. A push
/// takes as many: the shows and clicks to add, then the gradients. The defaults are Paddle's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Ctr {
    /// What a show without a click adds to the score.
    pub nonclick_weight: f32,
    /// What a click adds to the score.
    pub click_weight: f32,
    /// The score at which a push creates the vector. That push does not yet train it.
    pub vector_threshold: f32,
    /// What `shrink` multiplies shows and clicks by.
    pub decay: f32,
    /// The score below which `shrink` then removes a row.
    pub delete_threshold: f32,
    /// The score that a row needs to be [selected](Selection).
    pub base_threshold: f32,
    /// The score that a row must have gained since it was last saved, for [`Selection::Delta`].
    pub delta_threshold: f32,
    /// The most days that a selected row may have gone without a push.
    pub keep_days: u32,
    /// Whether a key's summed gradient is divided by the shows of its push. `None` leaves that to
    /// [the rule](heter_optim::Spec::divide_by_show).
    pub divide_by_show: Option<bool>,
}

impl Default for Ctr {
    fn default() -> Self {
        Self {
            nonclick_weight: 0.1,
            click_weight: 1.0,
            vector_threshold: 10.0,
            decay: 0.98,
            delete_threshold: 0.8,
            base_threshold: 1.5,
            delta_threshold: 0.25,
            keep_days: 16,
            divide_by_show: None,
        }
    }
}

impl Ctr {
    /// How much a key matters, from its shows and clicks.
    #[inline]
    pub fn score(&self, show: f32, click: f32) -> f32 {
        (show - click) * self.nonclick_weight + click * self.click_weight
    }

    pub(crate) fn check(&self) -> Result {
        for (option, value) in [
            ("nonclick_weight", self.nonclick_weight),
            ("click_weight", self.click_weight),
            ("vector_threshold", self.vector_threshold),
            ("delete_threshold", self.delete_threshold),
            ("base_threshold", self.base_threshold),
            ("delta_threshold", self.delta_threshold),
        ] {
            if !value.is_finite() {
                return Err(Error::option(option, format!("{value} is not finite")));
            }
        }
        if !(0.0..=1.0).contains(&self.decay) {
            return Err(Error::option("decay", format!("{} is not from 0 to 1", self.decay)));
        }
        Ok(())
    }
}

/// Which CTR rows are worth sending to serving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection {
    /// Those that reach [`Ctr::base_threshold`] and were pushed within [`Ctr::keep_days`].
    Base,
    /// Those of the base whose delta score reaches [`Ctr::delta_threshold`].
    Delta,
}
