//! The file `trace.json`: Paddle's settings, and what it was asked to do.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use heter_ps::checkpoint::paddle::{Layout, Rule, TextFormat};
use heter_ps::{Ctr, Expiry, Init, Optimizer, TableConfig};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
pub(super) struct Trace {
    pub(super) slot: i32,
    pub(super) config: Config,
    pub(super) events: Vec<Event>,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub(super) enum Event {
    Step(Step),
    Save { mode: u8, dir: PathBuf },
    Shrink,
}

/// A pull and its push. Each list has an entry for each occurrence of a key.
#[derive(Deserialize)]
pub(super) struct Step {
    /// As text, since JSON's numbers may not hold 64 bits.
    pub(super) keys: Vec<String>,
    pub(super) show: Vec<f32>,
    pub(super) click: Vec<f32>,
    /// The gradient of the mean loss: the scalar's, then the vector's.
    pub(super) dloss_demb: Vec<Vec<f32>>,
    pub(super) pulled_before: Vec<Vec<f32>>,
}

#[derive(Deserialize)]
pub(super) struct Config {
    sparse_optimizer: String,
    sparse_embedx_dim: usize,
    pub(super) sparse_initial_range: f32,
    sparse_weight_bounds: Option<[f32; 2]>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

impl Trace {
    pub(super) fn read(dir: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(dir.join("trace.json"));
        let text = text.context("cannot read trace.json")?;
        serde_json::from_str(text.trim_start_matches('\u{feff}')).context("trace.json is malformed")
    }
}

impl Config {
    pub(super) fn format(&self) -> Result<TextFormat> {
        Ok(TextFormat::new(Layout::Common, self.sparse_optimizer.parse()?, self.sparse_embedx_dim)?)
    }

    /// The table that behaves as Paddle's does, and its CTR settings.
    pub(super) fn table(&self, name: &str) -> Result<(TableConfig, Ctr)> {
        let mut rule = Optimizer::by_name(self.sparse_optimizer.parse::<Rule>()?.name())?;
        if let Some([low, high]) = self.sparse_weight_bounds {
            rule = rule.with("min_bound", low)?.with("max_bound", high)?;
        }
        let (mut table, mut ctr) = (TableConfig::new(name, self.sparse_embedx_dim), Ctr::default());
        for (setting, value) in &self.others {
            let number = || value.as_f64().with_context(|| format!("{setting} is not a number"));
            let float = || number().map(|number| number as f32);
            match setting.trim_start_matches("sparse_") {
                "shard_num" | "table_class" | "compress_in_save" | "fea_dim" => {}
                "accessor_class" => {
                    ensure!(value == "DownpourCtrAccessor", "{value} is not replayed")
                }
                "embedx_threshold" => ctr.vector_threshold = float()?,
                "nonclk_coeff" => ctr.nonclick_weight = float()?,
                "click_coeff" => ctr.click_weight = float()?,
                "base_threshold" => ctr.base_threshold = float()?,
                "delta_threshold" => ctr.delta_threshold = float()?,
                "delta_keep_days" => ctr.keep_days = number()? as u32,
                "show_click_decay_rate" => ctr.decay = float()?,
                "delete_threshold" => ctr.delete_threshold = float()?,
                "delete_after_unseen_days" => {
                    table = table.expire_after(Expiry::Days(number()? as u32))
                }
                "learning_rate" => rule.set("lr", float()?)?,
                "initial_g2sum" => rule.set("initial_g2sum", float()?)?,
                "beta1_decay_rate" => rule.set("beta1", float()?)?,
                "beta2_decay_rate" => rule.set("beta2", float()?)?,
                "ada_epsilon" => rule.set("eps", float()?)?,
                _ => bail!("the setting {setting} is unknown"),
            }
        }
        let init =
            Init::Uniform { low: -self.sparse_initial_range, high: self.sparse_initial_range };
        Ok((table.optimizer(rule).init(init).ctr(ctr), ctr))
    }
}
