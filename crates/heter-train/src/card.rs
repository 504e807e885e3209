//! What a checkpoint or an export says about the model that it holds.

use std::path::Path;

use heter_data::Schema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, require};
use crate::loss::Objective;
use crate::profile::Profile;
use crate::settings::Recipe;

/// All that it takes, beside the parameters, to turn a line of a click log into a prediction.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Card {
    pub(crate) settings: Recipe,
    pub(crate) schema: Schema,
    /// A model of release 0.1 has none. Its values are not scaled, and its steps not paced.
    pub(crate) profile: Option<Profile>,
}

impl Card {
    /// Its name among the metadata.
    pub(crate) const NAME: &str = "model";

    /// The card of what was saved at `path`, whose `metadata` gives a value by its name.
    pub(crate) fn read<E: Into<Error>>(
        path: &Path,
        metadata: impl FnOnce(&str) -> Result<Option<Self>, E>,
    ) -> Result<Self> {
        let path = path.display();
        let card = metadata(Self::NAME).map_err(Into::into)?.ok_or_else(|| {
            let problem = "it holds tables, but no model that 'heter-ps train' has saved";
            Error::Refused(format!("{path}: {problem}"))
        })?;
        let wrong = format!("{path}: the saved settings are wrong");
        card.settings.check().map_err(|error| Error::Refused(format!("{wrong}: {error}")))?;
        require!(card.profile.iter().all(Profile::is_valid), "{wrong}: a scale is not positive");
        Ok(card)
    }

    pub(crate) fn objective(&self) -> Objective {
        let unit = self.profile.as_ref().map_or(1.0, |profile| profile.label_unit);
        Objective { loss: self.settings.loss, unit }
    }
}
