//! What a run tells its caller on the way.

/// A model's loss beside that of the best constant: the mean log loss, or the root of the mean
/// squared error.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Losses {
    /// The model's.
    pub model: f64,
    /// That of always predicting the mean of the same labels.
    pub constant: f64,
}

/// Something that has happened in a run. Every rank hears the same, but for its activity.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// What this rank does from now on, for whoever asks why it is late.
    #[non_exhaustive]
    Activity {
        /// The steps taken or begun.
        step: u64,
        /// Such as `training` or `saving`.
        name: &'static str,
    },
    /// The first step is next. From here on, [`Options::stop`](crate::Options::stop) is heeded.
    Started,
    /// A step is done.
    #[non_exhaustive]
    Step {
        /// The epoch, from 1.
        epoch: u64,
        /// The examples done in it.
        done: u64,
        /// All its examples, once they have been counted.
        total: Option<u64>,
        /// The loss of its examples so far, each taken before it was learnt from.
        loss: f64,
    },
    /// An epoch is done.
    #[non_exhaustive]
    Epoch {
        /// The epoch, from 1.
        epoch: u64,
        /// The most that there will be.
        epochs: u64,
        /// On the examples that this process has trained on in it, if any.
        training: Option<Losses>,
        /// On the validation examples, if they were scored.
        validation: Option<Losses>,
    },
    /// The search of [`Options::tune`](crate::Options::tune) has tried one more setting.
    #[non_exhaustive]
    Trial {
        /// The flags that set it, with the best number of epochs.
        flags: String,
        /// Its loss on the validation examples, unless it diverged at once.
        loss: Option<f64>,
    },
    /// A line for the user.
    Note(String),
    /// A line about something that may be wrong.
    Warning(String),
}
