//! The raw function tables and constants, under the names that NVIDIA's headers give them.
//!
//! Only what we call is declared. A missing symbol is an error when it is called, and a status is
//! an integer, because newer libraries add codes.
#![allow(non_snake_case, non_upper_case_globals, clippy::too_many_arguments)]

use std::ffi::{OsStr, c_void};

use libloading::Library;

use super::{Error, Result};

/// An opaque object that a library owns.
pub(super) type Handle = *mut c_void;
/// An address in GPU memory. The host never reads through it.
pub(super) type Address = u64;

macro_rules! functions {
    ($table:ident { $(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)* }) => {
        pub(crate) struct $table {
            api: Api,
            $($name: Option<unsafe extern "C" fn($($type),*) -> c_int>,)*
        }

        impl $table {
            /// `api` says how the library's statuses are to be read.
            pub(crate) fn bind(library: &'static libloading::Library, api: Api) -> &'static Self {
                Box::leak(Box::new(Self {
                    api,
                    // SAFETY: the signatures are checked against the headers of every supported
                    // version, and the library is never unloaded.
                    $($name: unsafe { library.get(stringify!($name).as_bytes()) }.ok().map(|symbol| *symbol),)*
                }))
            }

            $(pub(crate) unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
                let call = stringify!($name);
                let function = self.$name.ok_or(Error::NoSymbol(call))?;
                // SAFETY: the caller keeps the contract of the C function.
                match unsafe { function($($argument),*) } {
                    0 => Ok(()),
                    code => Err(Error::Status { api: self.api, call, code }),
                }
            })*
        }
    };
}

pub(super) mod cublas;
pub(super) mod cuda;
pub(super) mod cudnn;
pub(super) mod nccl;
pub(super) mod nvml;

/// Loads the first candidate that exists, for the life of the process. One that exists and does
/// not load is an error: going on to the next would test a library that no job gets.
pub(super) fn open(
    library: &'static str,
    candidates: &[impl AsRef<OsStr>],
) -> Result<&'static Library> {
    for candidate in candidates.iter().map(AsRef::as_ref) {
        // SAFETY: this runs the library's initialisers, which is what a worker process is for.
        match unsafe { Library::new(candidate) } {
            Ok(loaded) => return Ok(Box::leak(Box::new(loaded))),
            Err(error) => {
                let reason = error.to_string();
                let absent = format!(
                    "{}: cannot open shared object file: No such file",
                    candidate.display()
                );
                if !reason.starts_with(&absent) {
                    return Err(Error::Unloadable { library, reason });
                }
            }
        }
    }
    Err(Error::Absent(library))
}
