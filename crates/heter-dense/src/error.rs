//! What can go wrong with dense parameters.

/// What can go wrong with dense parameters.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A summed gradient is NaN, infinite or too large. All ranks have dropped the step's gradients
    /// and changed nothing else.
    #[error("the step was refused: a gradient of '{parameter}' is non-finite or above 1e15")]
    #[non_exhaustive]
    BadGradient {
        /// The first parameter with such a gradient.
        parameter: String,
    },
    /// A name, shape, length or option is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The optimizer or a hyperparameter is wrong.
    #[error(transparent)]
    Optimizer(#[from] heter_optim::Error),
    /// Tensors could not be made, saved or read.
    #[error(transparent)]
    Checkpoint(#[from] heter_checkpoint::Error),
    /// A GPU is missing, out of memory or has failed.
    #[error(transparent)]
    Device(#[from] heter_device::Error),
    /// Another rank failed, is late or disagrees.
    #[error(transparent)]
    Comm(#[from] heter_comm::Error),
}
