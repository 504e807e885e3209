//! The HTTP front of `serve`: the Open Inference Protocol over a folder that is being followed.
//!
//! One thread follows the folder, `threads` move bytes and answer brief requests, and up to as many
//! others compute the rest.

mod answer;
mod connections;
mod inference;
mod limits;
mod metrics;
mod refusal;
mod request;
mod routes;
mod served;
mod values;

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use heter_serve::Follower;
use parking_lot::RwLock;
use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::signal::unix::{SignalKind, signal};

pub(crate) use self::limits::Limits;
use self::limits::Pool;
use self::metrics::Metrics;
use self::served::Served;
use crate::output::note;

/// What all requests share.
struct Service {
    /// A request takes it once, so that its answer comes from one version.
    served: RwLock<Arc<Served>>,
    limits: Limits,
    pool: Arc<Pool>,
    metrics: Metrics,
}

impl Service {
    fn served(&self) -> Arc<Served> {
        self.served.read().clone()
    }
}

/// Serves what `open` follows, until SIGTERM or SIGINT.
pub(crate) fn run(
    address: &str,
    limits: Limits,
    open: impl FnOnce() -> Result<Follower>,
) -> Result<()> {
    // Until it listens there is nothing to finish. A container's first process ends only by a handler.
    let is_starting = Arc::new(AtomicBool::new(true));
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register_conditional_shutdown(signal, 0, is_starting.clone())?;
    }
    // A wrong address shows before a long load.
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    let (address, follower) = (listener.local_addr()?, open()?);
    let service = Arc::new(Service {
        served: Arc::new(Served::new(follower.server().current())?).into(),
        pool: Pool::new(limits.held_bytes()),
        metrics: Metrics::new()?,
        limits,
    });
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(limits.threads)
        .max_blocking_threads(limits.threads)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let (mut term, mut int) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        is_starting.store(false, Ordering::SeqCst);
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        note(format_args!("listening on {address}"));
        if !address.ip().is_loopback() {
            note("warning: there is no authentication, so whoever reaches it can read the model");
        }
        let (followed, (alive, ended)) = (service.clone(), tokio::sync::oneshot::channel::<()>());
        std::thread::Builder::new().name("follower".into()).spawn(move || {
            let _alive = alive;
            served::follow(follower, &followed);
        })?;
        let stop = async {
            tokio::select! {
                _ = term.recv() => Ok(()),
                _ = int.recv() => Ok(()),
                // A server that looks healthy and never changes would be worse than none.
                _ = ended => Err(anyhow::anyhow!("the folder is no longer being followed")),
            }
        };
        connections::accept(listener, &service, stop).await
    });
    // Whoever still waits for a computation has been cut off.
    runtime.shutdown_background();
    outcome
}
