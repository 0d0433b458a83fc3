//! Versions are text: 9.10 is not 9.1, and a component that is absent is unknown, not changed.

use std::{cmp::Ordering, collections::BTreeMap};

/// The version of each component, by its name.
pub type Versions = BTreeMap<String, String>;

/// The names of the components that agents report. Imported history may add any others.
pub mod component {
    pub const DRIVER: &str = "driver";
    pub const VBIOS: &str = "vbios";
    pub const KERNEL: &str = "kernel";
    pub const FABRIC_MANAGER: &str = "fabric-manager";
    /// Reported only when it differs from the driver.
    pub const LIBCUDA: &str = "libcuda";
    /// Reported only when it differs from the driver.
    pub const GSP: &str = "gsp";
    pub const CUDART: &str = "cudart";
    pub const CUBLAS: &str = "cublas";
    pub const CUDNN: &str = "cudnn";
    pub const NCCL: &str = "nccl";
    pub const TORCH: &str = "torch";
    pub const JAX: &str = "jax";
    pub const TENSORFLOW: &str = "tensorflow";
    pub const TRITON: &str = "triton";
    pub const VLLM: &str = "vllm";
    pub const FLASH_ATTN: &str = "flash-attn";
    pub const TRANSFORMER_ENGINE: &str = "transformer-engine";
    /// The processor's model.
    pub const CPU: &str = "cpu";
    /// The container image that holds a stack.
    pub const IMAGE: &str = "image";
    /// Followed by the name of a variable that steers CUDA.
    pub const ENV_PREFIX: &str = "env.";

    /// Whether every stack of a node shares this component.
    pub fn is_node_wide(name: &str) -> bool {
        [DRIVER, VBIOS, KERNEL, FABRIC_MANAGER, GSP, CPU].contains(&name)
    }

    /// The kernel module or the library in front of it.
    pub fn is_the_driver(name: &str) -> bool {
        [DRIVER, LIBCUDA].contains(&name)
    }

    /// Whether only some cases run this component, so that the others say nothing of it.
    pub fn needs_its_own_cases(name: &str) -> bool {
        [CUBLAS, CUDNN, NCCL, TORCH, TRITON, JAX, TENSORFLOW, VLLM, FLASH_ATTN, TRANSFORMER_ENGINE]
            .contains(&name)
    }
}

/// Orders versions by their numbers, so that 9.9 comes before 9.10 and 9.14 equals 9.14.0.
pub fn compare_versions(left: &str, right: &str) -> Ordering {
    fn numbers(version: &str) -> Vec<u64> {
        let mut numbers: Vec<u64> = version
            .split(|c: char| !c.is_ascii_digit())
            .filter(|digits| !digits.is_empty())
            .map(|digits| digits.parse().unwrap_or(u64::MAX))
            .collect();
        while numbers.pop_if(|last| *last == 0).is_some() {}
        numbers
    }
    numbers(left).cmp(&numbers(right))
}

/// Whether `version` is `pattern` or a release of it: `580` matches `580.65.06` but not `5801`.
pub fn version_matches(version: &str, pattern: &str) -> bool {
    version
        .strip_prefix(pattern)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-', '+']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_order_by_number() {
        assert!(compare_versions("9.9.0", "9.10.2").is_lt());
        assert!(compare_versions("9.14", "9.14.0").is_eq());
        assert!(compare_versions("580.178.04", "580.65.06").is_gt());
    }

    #[test]
    fn a_pattern_matches_whole_parts_only() {
        assert!(version_matches("580.65.06", "580"));
        assert!(version_matches("6.8.0-79", "6.8.0"));
        assert!(!version_matches("9.10.2", "9.1"));
    }
}
