//! The options of a server of one table, in a form that the map can read.

use heter_ps::{Adam, Ctr, Eviction, Expiry, HeterPs, Init, Limit, Optimizer, TableConfig};

use crate::backend::builder;
use crate::data::T;

#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub(crate) threads: usize,
    pub(crate) shards: usize,
    pub(crate) seed: u64,
    pub(crate) by_passes: bool,
    pub(crate) dim: usize,
    pub(crate) init: Init,
    pub(crate) optimizer: Optimizer,
    pub(crate) scalar_optimizer: Option<Optimizer>,
    pub(crate) ctr: Option<Ctr>,
    pub(crate) limit: Option<(usize, Eviction)>,
    pub(crate) evict_at_once: Option<usize>,
    pub(crate) admit_after: Option<u32>,
    pub(crate) expiry: Option<Expiry>,
    pub(crate) clip: Option<f32>,
    pub(crate) skip_bad_pushes: bool,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            threads: 2,
            shards: 2,
            seed: 7,
            by_passes: false,
            dim: 5,
            init: Init::Uniform { low: -1.0, high: 1.0 },
            optimizer: Adam::new(0.1).into(),
            scalar_optimizer: None,
            ctr: None,
            limit: None,
            evict_at_once: None,
            admit_after: None,
            expiry: None,
            clip: None,
            skip_bad_pushes: false,
        }
    }
}

impl Setup {
    pub(crate) fn width(&self) -> usize {
        self.dim + if self.ctr.is_some() { 3 } else { 0 }
    }

    pub(crate) fn table(&self) -> TableConfig {
        let mut table = TableConfig::new(T, self.dim)
            .init(self.init)
            .optimizer(self.optimizer.clone())
            .skip_bad_pushes(self.skip_bad_pushes)
            .report_evicted(true);
        table = self.scalar_optimizer.iter().cloned().fold(table, TableConfig::scalar_optimizer);
        table = self.ctr.into_iter().fold(table, TableConfig::ctr);
        table =
            self.limit.iter().fold(table, |t, &(rows, policy)| t.limit(Limit::rows(rows), policy));
        table = self.evict_at_once.into_iter().fold(table, TableConfig::evict_at_once);
        table = self.admit_after.into_iter().fold(table, TableConfig::admit_after);
        table = self.expiry.into_iter().fold(table, TableConfig::expire_after);
        self.clip.into_iter().fold(table, TableConfig::clip)
    }

    pub(crate) fn server(&self) -> HeterPs {
        let builder = builder(self.shards).threads(self.threads).seed(self.seed);
        builder.by_passes(self.by_passes).table(self.table()).build().unwrap()
    }
}

/// CTR settings under which a few pushes earn a vector, and a few shrinks remove a row.
pub(crate) fn quick_ctr() -> Ctr {
    let mut ctr = Ctr::default();
    (ctr.vector_threshold, ctr.decay, ctr.delete_threshold, ctr.keep_days) = (1.5, 0.75, 0.2, 2);
    ctr
}
