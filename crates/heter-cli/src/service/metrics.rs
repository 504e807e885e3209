//! What `/metrics` tells Prometheus.

use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use heter_serve::Model;
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{
    Gauge, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry, Result, TextEncoder, exponential_buckets,
};

pub(super) struct Metrics {
    /// Locked for a scrape, which fills in the gauges of the version.
    registry: Mutex<Registry>,
    requests: IntCounterVec,
    seconds: HistogramVec,
    version: IntGaugeVec,
    rows: IntGaugeVec,
    pub(super) updates: IntCounter,
    pub(super) update_failures: IntCounter,
    pub(super) loaded: Timestamp,
    pub(super) connections: IntGauge,
    pub(super) refused_connections: IntCounter,
}

pub(super) struct Timestamp(Gauge);

impl Timestamp {
    pub(super) fn set_to_now(&self) {
        self.0.set(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64());
    }
}

fn add<T: Collector + Clone + 'static>(registry: &Registry, metric: Result<T>) -> Result<T> {
    let metric = metric?;
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

impl Metrics {
    pub(super) fn new() -> Result<Self> {
        let all = Registry::new_custom(Some("heter_ps".into()), None)?;
        let counter = |name, help| add(&all, IntCounter::new(name, help));
        let gauges =
            |name, help, label| add(&all, IntGaugeVec::new(Opts::new(name, help), &[label]));
        let requests = Opts::new("requests_total", "Inference requests, by model and status.");
        let seconds = HistogramOpts::new("request_seconds", "From a header to its answer.")
            .buckets(exponential_buckets(0.000_125, 2.0, 16)?);
        let loaded = Gauge::new("update_timestamp_seconds", "When this version was swapped in.");
        Ok(Self {
            requests: add(&all, IntCounterVec::new(requests, &["model", "code"]))?,
            seconds: add(&all, HistogramVec::new(seconds, &["model"]))?,
            version: gauges("version_info", "The version that is being served.", "version")?,
            rows: gauges("table_rows", "The rows of each table.", "table")?,
            updates: counter("updates_total", "Versions swapped in since the start.")?,
            update_failures: counter("update_failures_total", "Failed tries at a newer version.")?,
            loaded: Timestamp(add(&all, loaded)?),
            connections: add(&all, IntGauge::new("connections", "Open connections."))?,
            refused_connections: counter("refused_connections_total", "Those beyond the limit.")?,
            registry: all.into(),
        })
    }

    /// `model` is empty if there is no such model, so that no client can add a series.
    pub(super) fn count(&self, model: &str, status: StatusCode, took: Duration) {
        self.requests.with_label_values(&[model, status.as_str()]).inc();
        self.seconds.with_label_values(&[model]).observe(took.as_secs_f64());
    }

    pub(super) fn text(&self, model: &Model) -> Result<String> {
        let registry = self.registry.lock();
        self.version.reset();
        self.version.with_label_values(&[model.version()]).set(1);
        self.rows.reset();
        for table in model.tables() {
            self.rows.with_label_values(&[table.name()]).set(table.len() as i64);
        }
        TextEncoder::new().encode_to_string(&registry.gather())
    }
}
