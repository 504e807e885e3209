//! This process's use of MPI.

#[cfg(feature = "mpi")]
pub(super) type Session = heter_comm::Mpi;

/// What a build without MPI has in its place.
#[cfg(not(feature = "mpi"))]
pub(super) enum Session {}

#[cfg(not(feature = "mpi"))]
impl Session {
    pub(super) fn start(_: std::time::Duration) -> anyhow::Result<Self> {
        anyhow::bail!(
            "a launcher started several ranks, but this build has no MPI, so each would train \
             alone; build with --features mpi"
        )
    }

    pub(super) fn world(&self) -> heter_comm::Group {
        match *self {}
    }

    pub(super) fn finish(self) -> Result<(), heter_comm::Error> {
        match self {}
    }
}
