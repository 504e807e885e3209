//! What can go wrong in training and scoring.

use std::fmt::Display;

/// Why a call failed. A message names a setting as the `heter-ps` command spells it: `--lr`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range, or does not go with the others.
    #[error("{0}")]
    Setting(String),
    /// The data, the folder or the saved model does not fit what was asked.
    #[error("{0}")]
    Refused(String),
    /// The model's numbers have left their range. No checkpoint holds them.
    #[error("{0}: training diverged; lower --lr")]
    Diverged(String),
    /// [`Options::stop`](crate::Options::stop) was set. The text says what has been saved.
    #[error("stopped by a signal; {0}")]
    Stopped(String),
    /// The examples could not be read.
    #[error(transparent)]
    Data(#[from] heter_data::Error),
    /// A table failed.
    #[error(transparent)]
    Tables(#[from] heter_ps::Error),
    /// The dense parameters failed.
    #[error(transparent)]
    Dense(heter_dense::Error),
    /// A checkpoint could not be written or read.
    #[error(transparent)]
    Checkpoint(#[from] heter_ps::checkpoint::Error),
    /// An export could not be read.
    #[error(transparent)]
    Export(#[from] heter_serve::Error),
    /// Another rank failed, is late or disagrees.
    #[error(transparent)]
    Comm(#[from] heter_comm::Error),
    /// A folder could not be listed, or a thread not started.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// Another error, with where it occurred.
    #[error("{place}: {cause}")]
    #[non_exhaustive]
    At {
        /// Such as `step 7`.
        place: String,
        /// The error itself.
        cause: Box<Error>,
    },
}

impl Error {
    /// This error without the places around it.
    pub fn root(&self) -> &Self {
        match self {
            Self::At { cause, .. } => cause.root(),
            root => root,
        }
    }

    pub(crate) fn at(self, place: impl Display) -> Self {
        Self::At { place: place.to_string(), cause: self.into() }
    }

    pub(crate) fn is_diverged(&self) -> bool {
        matches!(self.root(), Self::Diverged(_))
    }
}

impl From<heter_dense::Error> for Error {
    fn from(error: heter_dense::Error) -> Self {
        match error {
            heter_dense::Error::BadGradient { .. } => Self::Diverged(error.to_string()),
            heter_dense::Error::Comm(cause) => Self::Comm(cause),
            error => Self::Dense(error),
        }
    }
}

impl From<heter_table::Error> for Error {
    fn from(error: heter_table::Error) -> Self {
        Self::Refused(error.to_string())
    }
}

/// Returns [`Error::Refused`] with a formatted message, unless `$condition` holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::Error::Refused(format!($($message)+)));
        }
    };
}
pub(crate) use require;

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;
