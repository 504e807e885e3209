//! Deferred streams. Work runs as late as CUDA allows: when a wait needs it, and nothing else
//! with it. So a program that lacks a wait sees stale memory every time.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Once, OnceLock};
use std::time::Instant;

use crate::counts::{Counts, Sectors};
use crate::driver::{Driver, Handle, current, unknown};
use crate::fault::{Fault, Result};
use crate::machine::Launch;
use crate::memory::Accessor;
use crate::nccl::Transfer;

/// A driver's queues are bounded too.
const MAX_QUEUED: usize = 1024;

/// The handles below this are CUDA's names for a default stream: null, legacy and per thread.
pub(crate) const FIRST_STREAM: Handle = 3;

pub(crate) enum Work {
    Launch(Launch),
    /// From pageable memory, which is read when the copy is queued.
    Upload {
        to: u64,
        bytes: Vec<u8>,
    },
    Copy {
        to: u64,
        from: u64,
        len: usize,
    },
    Fill {
        to: u64,
        word: [u8; 4],
        len: usize,
    },
    Record(Arc<OnceLock<Instant>>),
    Wait(Point),
    Transfer(Transfer),
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Launch(Launch { function, blocks, .. }) => {
                write!(f, "launch {} {blocks:?}", function.entry.name)
            }
            Self::Upload { bytes, .. } => write!(f, "upload {} pageable bytes", bytes.len()),
            Self::Copy { len, .. } => write!(f, "copy {len} bytes"),
            Self::Fill { len, .. } => write!(f, "fill {len} bytes"),
            Self::Record(_) => f.write_str("record an event"),
            Self::Wait(_) => f.write_str("queue a wait for an event"),
            Self::Transfer(_) => f.write_str("transfer by NCCL"),
        }
    }
}

/// The moment at which `stream` has done `count` pieces of work.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Point {
    stream: Handle,
    count: u64,
}

pub(crate) struct Event {
    pub(crate) device: usize,
    pub(crate) timed: bool,
    pub(crate) recorded: Option<(Point, Arc<OnceLock<Instant>>)>,
}

#[derive(Default)]
struct Stream {
    device: usize,
    queue: VecDeque<(Work, Accessor, Option<Arc<Counts>>)>,
    done: u64,
    /// A GPU loses its whole context to a fault. Here only the stream and those that wait for it
    /// fail, so that one failing test leaves the others in its process alone.
    fault: Option<Fault>,
    reported: bool,
}

pub(crate) struct Streams {
    by_handle: BTreeMap<Handle, Stream>,
    next_serial: u64,
}

impl Streams {
    /// The default stream of device `d` has the handle `FIRST_STREAM + d`.
    pub(crate) fn new(devices: usize) -> Self {
        let mut streams = Self { by_handle: BTreeMap::new(), next_serial: 0 };
        (0..devices).for_each(|device| streams.create(FIRST_STREAM + device, device));
        streams
    }

    pub(crate) fn create(&mut self, handle: Handle, device: usize) {
        self.by_handle.insert(handle, Stream { device, ..Stream::default() });
    }

    pub(crate) fn next_serial(&self) -> u64 {
        self.next_serial
    }

    /// The end of the work so far in a stream of the current context.
    pub(crate) fn end(&self, handle: Handle) -> Result<Point> {
        let device = current()?;
        let handle = if handle < FIRST_STREAM { FIRST_STREAM + device } else { handle };
        let stream = self.by_handle.get(&handle).filter(|stream| stream.device == device);
        stream.map(|stream| stream.end(handle)).ok_or_else(|| unknown("stream"))
    }

    pub(crate) fn ends(&self, device: usize) -> Vec<Point> {
        let streams = self.by_handle.iter().filter(|(_, stream)| stream.device == device);
        streams.map(|(&handle, stream)| stream.end(handle)).collect()
    }

    /// The point after each stream's last NCCL transfer.
    pub(crate) fn transfers(&self) -> Vec<Point> {
        let last = |(&handle, stream): (&Handle, &Stream)| {
            let at =
                stream.queue.iter().rposition(|(work, ..)| matches!(work, Work::Transfer(_)))?;
            Some(Point { stream: handle, count: stream.done + at as u64 + 1 })
        };
        self.by_handle.iter().filter_map(last).collect()
    }
}

impl Stream {
    fn end(&self, handle: Handle) -> Point {
        Point { stream: handle, count: self.done + self.queue.len() as u64 }
    }
}

impl Driver {
    /// Queues `work` in the current context's stream `handle`.
    pub(crate) fn queue(&mut self, handle: Handle, work: Work) -> Result<()> {
        self.submit(self.streams.end(handle)?, work).map(drop)
    }

    /// Queues `work` in the stream of `end`, and gives the point after it.
    pub(crate) fn submit(&mut self, end: Point, work: Work) -> Result<Point> {
        let stream =
            self.streams.by_handle.get_mut(&end.stream).ok_or_else(|| unknown("stream"))?;
        self.settings.trace(stream.device, &work);
        // The copy engines reach every device.
        let (device, is_copy) = (stream.device, matches!(work, Work::Copy { .. }));
        let reach = if is_copy { u64::MAX } else { self.devices[device].reach };
        stream.queue.push_back((work, Accessor { device, reach }, Counts::of_thread()));
        self.streams.next_serial += 1;
        let end = stream.end(end.stream);
        if stream.queue.len() > MAX_QUEUED {
            self.advance(Point { count: end.count - MAX_QUEUED as u64, ..end });
        }
        Ok(end)
    }

    /// Runs what `point` needs, and says whether it has come, or what went wrong on the way.
    pub(crate) fn reach(&mut self, point: Point) -> Result<bool> {
        // The peers of a blocked transfer run on a GPU even when no thread waits for them.
        let reached = self.advance(point) || {
            self.streams.transfers().into_iter().for_each(|peer| _ = self.advance(peer));
            self.advance(point)
        };
        let Some(stream) = self.streams.by_handle.get_mut(&point.stream) else {
            return Ok(reached);
        };
        if reached {
            self.settings.trace(stream.device, "host waits");
        }
        stream.reported = stream.fault.is_some();
        let fault = stream.fault.as_ref().or(self.devices[stream.device].fault.as_ref());
        fault.map_or(Ok(reached), |fault| Err(fault.clone()))
    }

    /// Runs the stream to `end` and removes it. Says whether that could be done.
    pub(crate) fn destroy_stream(&mut self, end: Point) -> bool {
        if !self.advance(end) {
            return false;
        }
        if let Some(Stream { device, fault: Some(fault), reported: false, .. }) =
            self.streams.by_handle.remove(&end.stream)
        {
            self.devices[device].fault = Some(fault);
        }
        true
    }

    pub(crate) fn advance(&mut self, point: Point) -> bool {
        loop {
            let stream = self.streams.by_handle.get_mut(&point.stream);
            let Some(stream) = stream.filter(|s| s.done < point.count) else { return true };
            let (position, failed) = (stream.done, stream.fault.is_some());
            let Some((mut work, user, counts)) = stream.queue.pop_front() else { return true };
            let outcome = if failed {
                Ok(true)
            } else {
                self.perform(&mut work, user, position, counts.as_deref())
            };
            let Some(stream) = self.streams.by_handle.get_mut(&point.stream) else { return true };
            match outcome {
                Ok(true) => {}
                Ok(false) => {
                    stream.queue.push_front((work, user, counts));
                    return false;
                }
                Err(fault) => {
                    // A destructor may swallow the error, so the first is printed as well.
                    static FIRST: Once = Once::new();
                    let (device, seed, text) = (user.device, self.settings.seed, &fault.message);
                    FIRST.call_once(|| {
                        eprintln!("heter-cudasim: cuda:{device}, HETER_SIM_SEED={seed}: {text}");
                    });
                    stream.fault = Some(fault);
                }
            }
            stream.done += 1;
        }
    }

    /// Does the piece of work at `position` in its stream, unless it is blocked.
    fn perform(
        &mut self,
        work: &mut Work,
        user: Accessor,
        position: u64,
        counts: Option<&Counts>,
    ) -> Result<bool> {
        let count = |address, len, writes| counts.iter().for_each(|c| c.add(address, len, writes));
        match work {
            Work::Launch(launch) => {
                // The schedule depends on no other stream, so it repeats whatever other threads do.
                let (random, slices) = (self.settings.random(position), self.settings.max_slices);
                let mut sectors = counts.map(|_| Sectors::default());
                self.machine.run(
                    launch,
                    &mut self.memory,
                    user,
                    random,
                    slices,
                    sectors.as_mut(),
                )?;
                counts.iter().zip(&sectors).for_each(|(counts, all)| counts.add_sectors(all));
            }
            Work::Upload { to, bytes } => {
                count(bytes.as_ptr() as u64, bytes.len(), false);
                count(*to, bytes.len(), true);
                self.memory.bytes(*to, bytes.len(), user)?.copy_from_slice(bytes)
            }
            Work::Copy { to, from, len } => {
                count(*from, *len, false);
                count(*to, *len, true);
                let bytes = self.memory.bytes(*from, *len, user)?.to_vec();
                self.memory.bytes(*to, *len, user)?.copy_from_slice(&bytes);
            }
            Work::Fill { to, word, len } => {
                count(*to, *len, true);
                let (words, rest) = self.memory.bytes(*to, *len, user)?.as_chunks_mut();
                words.fill(*word);
                rest.fill(word[0]);
            }
            Work::Record(time) => _ = time.set(Instant::now()),
            Work::Wait(point) => {
                let reached = self.advance(*point);
                let awaited = self.streams.by_handle.get(&point.stream);
                return awaited.and_then(|stream| stream.fault.clone()).map_or(Ok(reached), Err);
            }
            Work::Transfer(transfer) => {
                return self.fabric.progress(transfer, &mut self.memory, user);
            }
        }
        Ok(true)
    }
}
