//! The rows that LRU will evict next, found ahead so that no step reads the whole table.
//!
//! A row's tick only rises, to one that no row has had. So a list of all rows up to some tick stays
//! complete, and a row in it is still among the oldest if its tick is unchanged. While one list is
//! used up, a scan of a few parts at a time makes the next.

use heter_table::internal::check_room;
use parking_lot::Mutex;

use crate::RowLayout;
use crate::error::Result;
use crate::host::HostEngine;
use crate::layout::field;
use crate::ranking::{IN_USE, Ranking, Victim};
use crate::rows::Rows;
use crate::stack::Stack;

/// A list holds this share of the rows, and lasts at least so many evictions.
const LISTED_SHARE: usize = 32;
const EVICTIONS: usize = 4;

#[derive(Default)]
pub(crate) struct Oldest {
    /// The tick and key of every row up to `end`, with the oldest last. Some are out of date.
    list: Vec<Victim>,
    end: Option<Victim>,
    /// The length with which it began.
    full: usize,
    next: Option<Scan>,
}

/// The rows after the list's end and up to `end`, as far as they lie in the parts that are `done`.
struct Scan {
    found: Vec<Victim>,
    end: Victim,
    done: usize,
    parts: usize,
}

impl Oldest {
    /// As [`Rows::lowest`], under a `ranking` by ticks.
    pub(crate) fn lowest(
        &mut self,
        (rows, layout): (&Stack, &RowLayout),
        ranking: Ranking,
        count: usize,
    ) -> Result<Vec<Victim>> {
        let wanted = count.saturating_mul(EVICTIONS).max(rows.count() / LISTED_SHARE);
        check_room(2 * wanted.min(rows.count()) * size_of::<Victim>())?;
        self.confirm((rows, layout), count)?;
        if let Some(host) = rows.in_host_memory().filter(|_| self.end.is_some()) {
            let was_short = self.list.len() < count;
            self.scan_ahead(host, (count, wanted), ranking.now.tick);
            self.confirm((rows, layout), if was_short { count } else { 0 })?;
        }
        if let Some(first) = self.list.len().checked_sub(count) {
            let valued = |&(tick, key): &Victim| (ranking.value(tick, 0, 0, || 0.0), key);
            return Ok(self.list[first..].iter().map(valued).collect());
        }
        let mut all = rows.lowest(ranking, wanted)?;
        all.sort_unstable();
        let ticks = all.iter().rev().map(|&(value, key)| (value & !IN_USE, key));
        let list = Vec::from_iter(ticks.filter(|&(tick, _)| tick <= ranking.now.tick));
        *self = Self { end: list.first().copied(), full: list.len(), list, next: None };
        all.truncate(count);
        Ok(all)
    }

    /// Drops what is out of date, until the last `count` of the list are not.
    fn confirm(&mut self, (rows, layout): (&Stack, &RowLayout), count: usize) -> Result {
        let mut confirmed = 0;
        while confirmed < count.min(self.list.len()) {
            let end = self.list.len() - confirmed;
            let open = end.saturating_sub(count - confirmed)..end;
            let keys = Vec::from_iter(self.list[open.clone()].iter().map(|&(_, key)| key));
            let mut now = layout.records(&[field::TICK], &keys);
            now.words_mut(field::TICK).unwrap_or_default().fill(u32::MAX);
            rows.read(&mut now)?;
            let listed = self.list[open.clone()].iter().zip(now.wide(field::TICK));
            let kept =
                Vec::from_iter(listed.filter_map(|(&own, now)| (own.0 == now).then_some(own)));
            confirmed += kept.len();
            self.list.splice(open, kept);
        }
        Ok(())
    }

    /// Scans as large a share of the table as two more evictions of `count` leave of the list.
    fn scan_ahead(&mut self, host: &HostEngine, (count, wanted): (usize, usize), tick: u64) {
        let (after, parts) = (self.end, host.parts());
        let between = |part, end| {
            let (mut found, mut all) = (Vec::new(), 0);
            host.scan_ticks(part, |row| {
                found.extend((row <= end && Some(row) > after).then_some(row));
                all += 1;
            });
            (found, all)
        };
        // A split has moved keys between parts.
        let mut scan = self.next.take().filter(|scan| scan.parts == parts).unwrap_or_else(|| {
            // Any end will do. A part is a sample of all, and suggests one for `wanted` rows.
            let (mut found, all) = between(0, (tick, u64::MAX));
            let rank = (wanted as f64 / host.count().max(1) as f64 * all as f64) as usize;
            let is_cut = rank < found.len();
            let end = if is_cut { *found.select_nth_unstable(rank).1 } else { (tick, u64::MAX) };
            found.truncate(rank.saturating_add(1));
            Scan { found, end, done: 1, parts }
        });
        let left = self.list.len().saturating_sub(count.saturating_mul(2));
        let (due, found) = (parts - parts * left / self.full.max(1), Mutex::new(&mut scan.found));
        host.workers().each(scan.done..due, |part| {
            let own = between(part, scan.end).0;
            found.lock().extend(own);
        });
        scan.done = scan.done.max(due);
        // A list that is still long gets no more, or it would grow with every call.
        if scan.done < parts || left > self.full / 2 {
            self.next = Some(scan);
            return;
        }
        scan.found.sort_unstable_by(|a, b| b.cmp(a));
        self.list.splice(..0, scan.found);
        (self.end, self.full) = (Some(scan.end), self.list.len());
    }

    pub(crate) fn bytes(&self) -> usize {
        let ahead = self.next.as_ref().map_or(0, |scan| scan.found.capacity());
        size_of::<Victim>() * (self.list.capacity() + ahead)
    }
}
