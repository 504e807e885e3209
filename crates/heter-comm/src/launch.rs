//! What an MPI launcher tells a process before MPI starts.

use crate::Rank;

/// The variables with a process's rank and the job's size: Open MPI's, MPICH's and Slurm's.
///
/// Slurm sets its two for every task of `srun`, also without a PMI plugin. MPI then takes each task
/// for a job of its own, which [`Launch::size`] gives away.
const VARIABLES: [(&str, &str); 3] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

/// This process's place in a job that `mpirun`, `mpiexec` or `srun` started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// This process.
    pub rank: Rank,
    /// The number of processes.
    pub size: usize,
}

impl Launch {
    /// Reads the launcher's environment variables. It needs no MPI library.
    pub fn detect() -> Option<Self> {
        let number = |name| std::env::var(name).ok()?.parse().ok();
        VARIABLES.into_iter().find_map(|(rank, size)| {
            let (rank, size) = (number(rank)?, number(size)?);
            (rank < size).then_some(Self { rank: Rank(rank), size })
        })
    }
}
