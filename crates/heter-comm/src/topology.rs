//! Ranks, and how they sit on nodes.

use std::fmt;

use crate::Error;

/// A member of the job, counted from 0. Within a smaller group a rank also has a *position*.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank(pub usize);

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}", self.0)
    }
}

/// Nodes × devices. Device `d` of node `n` is rank `n * devices + d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topology {
    nodes: usize,
    devices: usize,
}

impl Topology {
    /// `nodes` machines with `devices` ranks on each.
    ///
    /// # Errors
    /// If either is zero, or there would be more than 2^31 − 1 ranks.
    pub fn new(nodes: usize, devices: usize) -> Result<Self, Error> {
        if !matches!(nodes.checked_mul(devices), Some(1..=0x7fff_ffff)) {
            let reason = format!("a job cannot have {nodes} nodes of {devices} devices");
            return Err(Error::invalid("topology", reason));
        }
        Ok(Self { nodes, devices })
    }

    pub(crate) fn one_node(devices: usize) -> Self {
        Self { nodes: 1, devices }
    }

    /// The topology of ranks that run on `hosts`. Unless they fill the hosts evenly and one after
    /// the other, each rank counts as a node of its own.
    pub(crate) fn of_hosts<T: PartialEq>(hosts: &[T]) -> Self {
        let runs: Vec<_> = hosts.chunk_by(T::eq).map(<[T]>::len).collect();
        let devices = if runs.iter().all(|&run| run == runs[0]) { runs[0] } else { 1 };
        Self { nodes: hosts.len() / devices, devices }
    }

    /// The number of nodes.
    pub fn nodes(self) -> usize {
        self.nodes
    }

    /// The number of ranks on each node.
    pub fn devices(self) -> usize {
        self.devices
    }

    /// The number of ranks in the job.
    pub fn ranks(self) -> usize {
        self.nodes * self.devices
    }

    /// The node that `rank` runs on.
    pub fn node_of(self, rank: Rank) -> usize {
        rank.0 / self.devices
    }

    /// The position of `rank` on its node.
    pub fn device_of(self, rank: Rank) -> usize {
        rank.0 % self.devices
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} nodes of {} devices", self.nodes, self.devices)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_evenly_filled_hosts_become_nodes() {
        let cases = [("a", 1, 1), ("aaa", 1, 3), ("aabbcc", 3, 2), ("aab", 3, 1), ("abab", 4, 1)];
        for (hosts, nodes, devices) in cases {
            assert_eq!(Ok(Topology::of_hosts(hosts.as_bytes())), Topology::new(nodes, devices));
        }
    }

    #[test]
    fn impossible_sizes_are_errors() {
        for (nodes, devices) in [(0, 1), (1, 0), (usize::MAX, 2), (1 << 16, 1 << 16)] {
            assert!(Topology::new(nodes, devices).is_err());
        }
    }
}
