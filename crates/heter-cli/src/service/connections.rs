//! Accepting connections, bounding their number and their time, and closing them at the end.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Sleep, sleep, timeout};

use super::{Service, routes};
use crate::output::note;

/// The most that a connection buffers, and so the longest header.
const BUFFER_BYTES: usize = 64 << 10;
/// So many connections beyond the limit are told so at a time. Any more are just closed.
const REFUSALS: usize = 64;
/// How long a client may go on sending after its last answer.
const LINGER: Duration = Duration::from_secs(2);
/// The pause after a failure to accept, as when the process has no descriptor left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Serves until `stop`, and then until the requests under way are answered or out of time.
pub(super) async fn accept(
    listener: TcpListener,
    service: &Arc<Service>,
    stop: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (router, limits, mut stop) = (routes::router(service.clone()), service.limits, pin!(stop));
    let [places, refusals] = [limits.connections, REFUSALS].map(|n| Arc::new(Semaphore::new(n)));
    let (stopping, _) = watch::channel(());
    let outcome = loop {
        let accepted = tokio::select! {
            outcome = &mut stop => break outcome,
            accepted = listener.accept() => accepted,
        };
        let Ok((mut stream, _)) = accepted else {
            service.metrics.refused_connections.inc();
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        if let Ok(place) = places.clone().try_acquire_owned() {
            let (router, stopping) = (router.clone(), stopping.subscribe());
            let open = service.metrics.connections.clone();
            open.inc();
            tokio::spawn(async move {
                converse(&mut stream, router, limits.timeout, stopping).await;
                linger(stream).await;
                open.dec();
                drop(place);
            });
            continue;
        }
        service.metrics.refused_connections.inc();
        if let Ok(place) = refusals.clone().try_acquire_owned() {
            tokio::spawn(async move {
                refuse(stream, limits.connections).await;
                drop(place);
            });
        }
    };
    drop(listener);
    stopping.send_replace(());
    if timeout(limits.timeout, stopping.closed()).await.is_err() {
        note(format_args!("warning: {} requests were cut off", stopping.receiver_count()));
    }
    outcome
}

/// Answers the requests of one connection. A fault in it is its client's to notice.
async fn converse(
    stream: &mut TcpStream,
    router: Router,
    patience: Duration,
    mut stopping: watch::Receiver<()>,
) {
    _ = stream.set_nodelay(true);
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(patience);
    builder.max_buf_size(BUFFER_BYTES).half_close(true);
    let stream = TokioIo::new(TimedWrites { stream, patience, deadline: None });
    let mut connection = pin!(builder.serve_connection(stream, TowerToHyperService::new(router)));
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        _ = stopping.changed() => connection.as_mut().graceful_shutdown(),
    }
    _ = connection.await;
}

async fn refuse(mut stream: TcpStream, limit: usize) {
    let body = format!(r#"{{"error":"{limit} connections are open, which is --max-connections"}}"#);
    let answer = format!(
        "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\n\
         connection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    _ = timeout(LINGER, stream.write_all(answer.as_bytes())).await;
    linger(stream).await;
}

/// Closing with unread bytes resets a connection, and the client may then never see why.
async fn linger(mut stream: TcpStream) {
    _ = stream.shutdown().await;
    _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}

/// A stream whose client must take each answer within so long, however it spreads its reads.
struct TimedWrites<'a> {
    stream: &'a mut TcpStream,
    patience: Duration,
    /// It runs from the first write that had to wait, until all is flushed.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for TimedWrites<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for TimedWrites<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, patience, deadline } = &mut *self;
        let written = Pin::new(&mut **stream).poll_write_vectored(context, parts);
        if written.is_ready() {
            return written;
        }
        ready!(deadline.get_or_insert_with(|| Box::pin(sleep(*patience))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.deadline = None;
        Pin::new(&mut *self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_shutdown(context)
    }
}
