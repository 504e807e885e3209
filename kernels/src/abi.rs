//! How arguments reach a kernel. Each is declared once, in Rust, and its C++ twin is written from that.

use std::fmt;
use std::marker::PhantomData;

use crate::args::{MAX_JOBS, PARAM_BYTES};

/// A type that Rust and CUDA C++ lay out alike.
pub trait Value: Copy {
    /// The C++ that declares `name` to be of this type.
    fn declare(name: &str) -> String;

    /// Writes the value to the start of `bytes`, leaving its padding alone.
    fn write(&self, bytes: &mut [u8]);
}

/// The arguments of one kernel.
pub trait Kernel: Value {
    /// The name of its entry point.
    const ENTRY: &'static str;
}

/// The bytes of one job of `K`: the address of its veto, then its arguments.
pub const fn job_bytes<K: Kernel>() -> usize {
    8 + size_of::<K>().next_multiple_of(8)
}

/// How many jobs of `bytes` each one launch carries.
pub fn jobs_per_launch(bytes: usize) -> usize {
    (PARAM_BYTES as usize / bytes).min(MAX_JOBS as usize)
}

/// Appends a job that does nothing if `veto` points at a word that is set.
pub fn write_job<K: Kernel>(veto: Ptr<u32>, args: &K, to: &mut Vec<u8>) {
    let start = to.len();
    to.resize(start + job_bytes::<K>(), 0);
    veto.write(&mut to[start..]);
    args.write(&mut to[start + 8..]);
}

/// The address of `T`s that a kernel can reach.
#[repr(transparent)]
pub struct Ptr<T>(u64, PhantomData<T>);

impl<T> Ptr<T> {
    /// Stands for an argument that is left out.
    pub const NULL: Self = Self::new(0);

    /// The pointer to `address`.
    pub const fn new(address: u64) -> Self {
        Self(address, PhantomData)
    }

    /// The address.
    pub fn address(self) -> u64 {
        self.0
    }

    /// The same address, for elements of another type.
    pub fn cast<U>(self) -> Ptr<U> {
        Ptr::new(self.0)
    }

    /// The pointer `count` elements further on.
    #[must_use]
    pub fn skip(self, count: usize) -> Self {
        Self::new(self.0 + (count * size_of::<T>()) as u64)
    }
}

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> fmt::Debug for Ptr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl<T: Value> Value for Ptr<T> {
    fn declare(name: &str) -> String {
        T::declare(&format!("*{name}"))
    }

    fn write(&self, bytes: &mut [u8]) {
        self.0.write(bytes);
    }
}

impl<T: Value, const N: usize> Value for [T; N] {
    fn declare(name: &str) -> String {
        T::declare(&format!("{name}[{N}]"))
    }

    fn write(&self, bytes: &mut [u8]) {
        self.iter().zip(bytes.chunks_mut(size_of::<T>())).for_each(|(item, to)| item.write(to));
    }
}

impl Value for bool {
    fn declare(name: &str) -> String {
        format!("bool {name}")
    }

    fn write(&self, bytes: &mut [u8]) {
        bytes[0] = u8::from(*self);
    }
}

macro_rules! numbers {
    ($($rust:ty => $cpp:literal),*) => {$(
        impl Value for $rust {
            fn declare(name: &str) -> String {
                format!("{} {name}", $cpp)
            }

            fn write(&self, bytes: &mut [u8]) {
                bytes[..size_of::<Self>()].copy_from_slice(&self.to_le_bytes());
            }
        }
    )*};
}

numbers!(u32 => "u32", u64 => "u64", f32 => "float");

/// Defines constants and structs, and `header()`, which gives their C++. A struct that is followed
/// by `in module::entry` holds the arguments of that kernel.
macro_rules! interface {
    (
        $($(#[$constant_doc:meta])* const $constant:ident = $value:expr;)*
        ---
        $($(#[$doc:meta])* struct $name:ident $(in $module:ident::$entry:ident)? {
            $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)?
        })*
    ) => {
        $($(#[$constant_doc])* pub const $constant: u32 = $value;)*

        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug)]
            #[repr(C)]
            pub struct $name {
                $($(#[$field_doc])* pub $field: $type,)*
            }

            impl $crate::abi::Value for $name {
                fn declare(name: &str) -> String {
                    format!("{} {name}", stringify!($name))
                }

                fn write(&self, bytes: &mut [u8]) {
                    $(self.$field.write(&mut bytes[std::mem::offset_of!(Self, $field)..]);)*
                }
            }

            $(impl $crate::abi::Kernel for $name {
                const ENTRY: &'static str = stringify!($entry);
            })?
        )*

        pub(crate) fn header() -> String {
            let mut text = String::from("#pragma once\n");
            $(text += &format!("constexpr u32 {} = {}u;\n", stringify!($constant), $constant);)*
            $(
                let (name, size) = (stringify!($name), size_of::<$name>());
                let fields = [$(<$type>::declare(stringify!($field))),*].join("; ");
                text += &format!("struct {name} {{ {fields}; }};\n");
                text += &format!("static_assert(sizeof({name}) == {size}, \"as in Rust\");\n");
            )*
            text
        }
    };
}

pub(crate) use interface;
