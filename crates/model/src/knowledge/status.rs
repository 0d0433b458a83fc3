//! The status codes of CUDA, cuBLAS, cuDNN and NVML, by number and by name.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Deserialize;

use super::table;
use crate::Class;

crate::words! {
    /// A numbering of status codes.
    pub enum Api {
        /// The driver API, `libcuda`.
        Cuda,
        CudaRuntime,
        Cublas,
        Cudnn8,
        Cudnn9,
        Nvml,
        /// It has no table, since the library puts each error in words of its own.
        Nccl,
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StatusCode {
    pub api: Api,
    pub code: i32,
    pub name: String,
    /// What the library's own error-string function prints, where that is not the name.
    pub text: Option<String>,
    /// The likeliest class when nothing else is known. `AppBug` blames the caller, so a self-test,
    /// whose calls are known to be valid, must not pass it on as it is.
    pub class: Class,
    /// The library declines the request ("not supported"); nothing is broken.
    pub unsupported: bool,
    pub meaning: String,
    pub advice: String,
    pub source: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    source: String,
    statuses: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    code: i32,
    text: Option<String>,
    class: Class,
    #[serde(default)]
    unsupported: bool,
    meaning: String,
    advice: Option<String>,
    #[serde(flatten)]
    names: BTreeMap<Api, String>,
}

static STATUSES: LazyLock<Vec<StatusCode>> = LazyLock::new(|| {
    let tables = [
        include_str!("../../tables/status-cuda.toml"),
        include_str!("../../tables/status-cublas.toml"),
        include_str!("../../tables/status-cudnn.toml"),
        include_str!("../../tables/status-nvml.toml"),
    ];
    let mut all = Vec::new();
    for Table { source, statuses } in tables.map(table) {
        for row in statuses {
            all.extend(row.names.iter().map(|(&api, name)| StatusCode {
                api,
                code: row.code,
                name: name.clone(),
                text: row.text.clone(),
                class: row.class,
                unsupported: row.unsupported,
                meaning: row.meaning.clone(),
                advice: row.advice.as_deref().unwrap_or(super::advice(row.class)).to_owned(),
                source: source.clone(),
            }));
        }
    }
    all
});

/// Every failure status that the tables hold.
pub fn statuses() -> &'static [StatusCode] {
    &STATUSES
}

/// A failure status by its number. A cuDNN 9 code that is newer than the table gets its category,
/// as 3099 gets 3000.
pub fn status(api: Api, code: i32) -> Option<&'static StatusCode> {
    let find = |code| statuses().iter().find(|status| status.api == api && status.code == code);
    find(code).or_else(|| find(code / 1000 * 1000).filter(|_| api == Api::Cudnn9))
}

/// A failure status by its name, in any case. A name that cuDNN 8 and 9 share gets cuDNN 9's number.
pub fn status_named(name: &str) -> Option<&'static StatusCode> {
    statuses().iter().find(|status| status.name.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_code_is_listed_twice_and_success_is_no_failure() {
        let codes: BTreeSet<_> = statuses().iter().map(|s| (s.api, s.code)).collect();
        assert_eq!(codes.len(), statuses().len());
        assert!(codes.iter().all(|&(_, code)| code != 0));
    }

    #[test]
    fn each_api_has_its_own_numbers() {
        let name = |api, code| status(api, code).map(|status| status.name.as_str());
        assert_eq!(name(Api::Cudnn8, 9), Some("CUDNN_STATUS_NOT_SUPPORTED"));
        assert_eq!(name(Api::Cudnn9, 3099), Some("CUDNN_STATUS_NOT_SUPPORTED"));
        assert_eq!(name(Api::CudaRuntime, 35), Some("cudaErrorInsufficientDriver"));
        assert_eq!(name(Api::Cuda, 35), None);
        assert_eq!(status_named("cublas_status_alloc_failed").unwrap().class, Class::OutOfMemory);
    }

    #[test]
    fn a_missing_part_is_not_passed_off_as_a_declined_shape() {
        let declined = |api, code| status(api, code).unwrap().unsupported;
        assert!(declined(Api::Cudnn9, 3002) && declined(Api::Cublas, 15) && declined(Api::Nvml, 3));
        assert!(![3005, 3006, 3008, 3009].iter().any(|&code| declined(Api::Cudnn9, code)));
    }
}
