//! The same step over RocksDB, set up as FBGEMM and Paddle set it up: a database for each thread, and
//! no write-ahead log. It reads each distinct key once, in one sorted batch, and checks no gradient.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use anyhow::{Result, bail, ensure};
use foldhash::fast::RandomState;
use libloading::Library;
use rayon::prelude::*;

use crate::{BUDGET, DIM, ROW_BYTES, THREADS};

type Handle = *mut c_void;
type Row = [f32; 2 * DIM];

/// Calls a function of RocksDB's C interface, whose types are those of the arguments.
macro_rules! call {
    ($library:expr, $name:ident($($value:expr => $type:ty),*) $(-> $result:ty)?) => {{
        type Function = unsafe extern "C" fn($($type),*) $(-> $result)?;
        // SAFETY: the types are those of `rocksdb/c.h`, and all pointers outlive the call.
        unsafe { $library.get::<Function>(stringify!($name)).expect("RocksDB has it")($($value),*) }
    }};
}

pub(crate) struct Rocks {
    shards: Vec<Shard>,
}

struct Shard {
    library: Library,
    db: Handle,
    /// The distinct keys of a batch in the database's order, their rows, and the sums of their gradients.
    keys: Vec<[u8; 8]>,
    rows: Vec<Row>,
    sums: Vec<[f32; DIM]>,
    numbers: HashMap<u64, usize, RandomState>,
}

// SAFETY: a database may be used from any thread.
unsafe impl Send for Shard {}
// SAFETY: as above.
unsafe impl Sync for Shard {}

fn check(error: *mut c_char) -> Result<()> {
    if !error.is_null() {
        // SAFETY: RocksDB has left a C string there.
        bail!("RocksDB: {}", unsafe { CStr::from_ptr(error) }.to_string_lossy());
    }
    Ok(())
}

impl Rocks {
    pub(crate) fn open(library: &Path, dir: &Path) -> Result<Self> {
        let shards = (0..THREADS).map(|number| Shard::open(library, &dir.join(number.to_string())));
        Ok(Self { shards: shards.collect::<Result<_>>()? })
    }

    fn each(&mut self, work: impl Fn(usize, &mut Shard) -> Result<()> + Sync) -> Result<()> {
        self.shards.par_iter_mut().enumerate().try_for_each(|(number, shard)| work(number, shard))
    }

    pub(crate) fn create(&mut self, keys: &[u64]) -> Result<()> {
        self.each(|number, shard| {
            shard.list(number, keys);
            shard.rows.fill([0.1; 2 * DIM]);
            shard.write()
        })
    }

    /// Leaves one level, which reads fastest.
    pub(crate) fn compact(&self) {
        self.shards.par_iter().for_each(|Shard { library, db, .. }| {
            call!(library, rocksdb_compact_range(*db => Handle, null() => *const u8, 0 => usize, null() => *const u8, 0 => usize));
        });
    }

    pub(crate) fn step(&mut self, keys: &[u64], out: &mut [f32], grads: &[f32]) -> Result<()> {
        self.each(|number, shard| {
            shard.list(number, keys);
            shard.read()
        })?;
        out.par_chunks_mut(DIM).zip(keys).for_each(|(out, key)| {
            let shard = &self.shards[*key as usize % THREADS];
            out.copy_from_slice(&shard.rows[shard.numbers[key]][..DIM]);
        });
        self.each(|number, shard| {
            let own = keys.iter().zip(grads.chunks(DIM));
            for (key, grad) in own.filter(|(key, _)| **key as usize % THREADS == number) {
                shard.sums[shard.numbers[key]].iter_mut().zip(grad).for_each(|(sum, g)| *sum += g);
            }
            for (row, sums) in shard.rows.iter_mut().zip(&shard.sums) {
                let (weights, squares) = row.split_at_mut(DIM);
                for ((weight, square), g) in weights.iter_mut().zip(squares).zip(sums) {
                    *square += g * g;
                    *weight -= 0.05 * g / (square.sqrt() + 1e-10);
                }
            }
            shard.write()
        })
    }
}

impl Shard {
    fn open(library: &Path, dir: &Path) -> Result<Self> {
        // SAFETY: the user has named RocksDB, which does nothing amiss as it loads.
        let library = unsafe { Library::new(library) }?;
        let (cache, buffer) = (BUDGET / THREADS, 32 << 20);
        let text = CString::new(format!(
            "create_if_missing=true;compression=kNoCompression;write_buffer_size={buffer};\
             block_based_table_factory={{block_cache={cache};filter_policy=bloomfilter:10}}"
        ))?;
        let (path, mut error) = (CString::new(dir.as_os_str().as_encoded_bytes())?, null_mut());
        let [base, options] = [(); 2].map(|()| call!(library, rocksdb_options_create() -> Handle));
        call!(library, rocksdb_get_options_from_string(base => Handle, text.as_ptr() => *const c_char, options => Handle, &mut error => *mut *mut c_char));
        check(error)?;
        let db = call!(library, rocksdb_open(options => Handle, path.as_ptr() => *const c_char, &mut error => *mut *mut c_char) -> Handle);
        let (keys, rows, sums, numbers) = Default::default();
        check(error).map(|()| Self { library, db, keys, rows, sums, numbers })
    }

    fn list(&mut self, number: usize, keys: &[u64]) {
        let mut own =
            Vec::from_iter(keys.iter().copied().filter(|&k| k as usize % THREADS == number));
        own.sort_unstable();
        own.dedup();
        self.keys = own.iter().map(|key| key.to_be_bytes()).collect();
        self.rows.resize(own.len(), [0.0; 2 * DIM]);
        self.sums.clear();
        self.sums.resize(own.len(), [0.0; DIM]);
        self.numbers.clear();
        self.numbers.extend(own.into_iter().zip(0..));
    }

    fn read(&mut self) -> Result<()> {
        let (Self { library, db, keys, rows, .. }, len) = (&mut *self, 8);
        let (starts, lens) =
            (Vec::from_iter(keys.iter().map(|k| k.as_ptr())), vec![len; keys.len()]);
        let (mut values, mut errors) = (vec![null_mut(); keys.len()], vec![null_mut(); keys.len()]);
        let options = call!(library, rocksdb_readoptions_create() -> Handle);
        let family =
            call!(library, rocksdb_get_default_column_family_handle(*db => Handle) -> Handle);
        call!(library, rocksdb_batched_multi_get_cf(*db => Handle, options => Handle, family => Handle, keys.len() => usize, starts.as_ptr() => *const *const u8, lens.as_ptr() => *const usize, values.as_mut_ptr() => *mut Handle, errors.as_mut_ptr() => *mut *mut c_char, true => bool));
        errors.into_iter().try_for_each(check)?;
        type Value = unsafe extern "C" fn(Handle, *mut usize) -> *const u8;
        // SAFETY: the types are those of `rocksdb/c.h`, and a value is read before it is destroyed.
        unsafe {
            let bytes_of = library.get::<Value>("rocksdb_pinnableslice_value")?;
            let free =
                library.get::<unsafe extern "C" fn(Handle)>("rocksdb_pinnableslice_destroy")?;
            for (row, value) in rows.iter_mut().zip(values) {
                let mut len = 0;
                let bytes = bytes_of(value, &mut len);
                ensure!(len == ROW_BYTES, "RocksDB has lost a row");
                bytes.copy_to(row.as_mut_ptr().cast(), len);
                free(value);
            }
        }
        Ok(())
    }

    fn write(&self) -> Result<()> {
        let (Self { library, db, keys, rows, .. }, mut error) = (self, null_mut());
        let options = call!(library, rocksdb_writeoptions_create() -> Handle);
        call!(library, rocksdb_writeoptions_disable_WAL(options => Handle, 1 => i32));
        let batch = call!(library, rocksdb_writebatch_create() -> Handle);
        type Put = unsafe extern "C" fn(Handle, *const u8, usize, *const f32, usize);
        // SAFETY: the types are those of `rocksdb/c.h`, and the batch copies what it is given.
        unsafe {
            let put = library.get::<Put>("rocksdb_writebatch_put")?;
            let pairs = keys.iter().zip(rows);
            pairs.for_each(|(key, row)| put(batch, key.as_ptr(), 8, row.as_ptr(), ROW_BYTES));
        }
        call!(library, rocksdb_write(*db => Handle, options => Handle, batch => Handle, &mut error => *mut *mut c_char));
        call!(library, rocksdb_writebatch_destroy(batch => Handle));
        check(error)
    }
}

impl Drop for Shard {
    fn drop(&mut self) {
        call!(self.library, rocksdb_close(self.db => Handle));
    }
}
