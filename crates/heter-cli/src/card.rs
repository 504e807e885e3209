//! What a checkpoint or an export says about the model that it holds.

use std::path::Path;

use anyhow::{Context, Result};
use heter_data::Schema;
use heter_ps::checkpoint::Error;
use serde::{Deserialize, Serialize};

use crate::settings::Settings;

/// All that it takes, beside the parameters, to turn a line of a click log into a probability.
#[derive(Serialize, Deserialize)]
pub(crate) struct Card {
    pub(crate) settings: Settings,
    pub(crate) schema: Schema,
}

impl Card {
    /// Its name among the metadata.
    pub(crate) const NAME: &str = "model";

    /// The card of what was saved at `path`, whose `metadata` gives a value by its name.
    pub(crate) fn read(
        path: &Path,
        metadata: impl FnOnce(&str) -> Result<Option<Self>, Error>,
    ) -> Result<Self> {
        let path = path.display();
        let card = metadata(Self::NAME)?.with_context(|| {
            format!("{path}: it holds tables, but no model that 'heter-ps train' has saved")
        })?;
        card.settings.check().with_context(|| format!("{path}: the saved settings are wrong"))?;
        Ok(card)
    }
}
