//! The way into every function of CUDA, cuBLAS and cuDNN, and their numbering of errors.
//!
//! Pointers and handles arrive as references and boxes, which holds as long as the caller keeps
//! the library's own contract.

use crate::{
    device,
    error::{Error, Result},
    own_file::OWN_FILE,
    work::Work,
};

/// Exports functions that return a status. Each body ends in success unless it uses `?`.
macro_rules! exports {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> u32 {
            $crate::call::answer(stringify!($name), || {
                $body;
                Ok(())
            })
        }
    )*};
}
pub(crate) use exports;

pub(crate) fn answer(function: &'static str, body: impl FnOnce() -> Result) -> u32 {
    let is_driver = !["cublas", "cudnn", "nccl"].iter().any(|name| function.starts_with(name));
    let context = if is_driver { device::lock().usable() } else { Ok(()) };
    let entered = context.and_then(|()| Work::new(function).start());
    let Err(error) = entered.and_then(|_| body()) else { return 0 };
    let [cuda, cublas, cudnn_8, cudnn_9] = match error {
        Error::Invalid => [1, 7, 3, 2000],
        Error::Unsupported => [801, 15, 9, 3000],
        Error::NoMemory => [2, 3, 4, 4000],
        Error::Broken(code) => [code, 13, 8, 5000],
        Error::Status(code) => return code,
    };
    match function {
        _ if is_driver => cuda,
        _ if function.starts_with("cublas") => cublas,
        _ if function.starts_with("nccl") => 1,
        _ if OWN_FILE.version_part(0) < 9 => cudnn_8,
        _ => cudnn_9,
    }
}
