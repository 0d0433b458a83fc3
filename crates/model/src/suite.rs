//! The built-in suites, from `suites.toml`.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    Case,
    case::{Burn, DataType, EngineChoice, Hardware, Load, Sweep},
};

crate::words! {
    /// Up to `Deep`, each holds all of the one before.
    pub enum Suite {
        /// For a job's prolog.
        Quick,
        Standard,
        /// Large tensors, limits and every engine, for a drained node.
        Deep,
        /// Heat and changes of load, for a node that is new or repaired.
        BurnIn,
    }
}

impl Suite {
    pub const LONGEST_BURN_IN: Duration = Duration::from_hours(6);

    /// Each type gets an equal share of the time, and so do the pulses. Memory and links are tested hot.
    pub fn burn_in(duration: Duration) -> Vec<Case> {
        let steady = Burn::TYPES.map(|data| (data, Load::Steady));
        let loads = [&steady[..], &[(DataType::Bf16, Load::Pulsed)]].concat();
        let seconds = (duration.as_secs() / loads.len() as u64).clamp(1, Burn::LONGEST_SECONDS);
        let burns = loads.into_iter().map(|(data, load)| Case::Burn(Burn { data, seconds, load }));
        let links =
            Self::Standard.cases(None).into_iter().filter(|case| matches!(case, Case::Nccl(_)));
        let [sm, memory] = [Hardware::Sm, Hardware::Memory].map(Case::Hardware);
        [sm].into_iter().chain(burns).chain([memory]).chain(links).collect()
    }

    /// A `seed` makes the sweeps ask about other shapes.
    pub fn cases(self, seed: Option<u64>) -> Vec<Case> {
        #[derive(serde::Deserialize)]
        struct Table {
            cases: Vec<Case>,
        }
        if self == Self::BurnIn {
            return Self::burn_in(Duration::from_mins(10));
        }
        let tables: BTreeMap<Self, Table> =
            toml::from_str(include_str!("../tables/suites.toml")).expect("tests parse suites.toml");
        let mut cases = Vec::new();
        for case in tables
            .into_iter()
            .filter(|(suite, _)| *suite <= self)
            .flat_map(|(_, table)| table.cases)
        {
            if let Case::Sweep(sweep) = case {
                cases.retain(
                    |earlier| !matches!(earlier, Case::Sweep(shorter) if (shorter.of, shorter.generator) == (sweep.of, sweep.generator)),
                );
                cases.push(Case::Sweep(Sweep { seed: seed.unwrap_or(sweep.seed), ..sweep }));
            } else {
                cases.push(case);
            }
        }
        if self == Self::Deep {
            let on_all = cases.iter().filter_map(|case| case.on_engine(&EngineChoice::All));
            cases.extend(Vec::from_iter(on_all));
        }
        cases
    }
}

#[cfg(test)]
mod tests {
    use crate::case::Family::{self, Attention, Conv, Gemm};

    use super::*;

    fn timed(suite: Suite, kind: &str) -> usize {
        suite.cases(None).iter().filter(|case| case.kind() == kind && !case.is_compound()).count()
    }

    fn swept(suite: Suite, seed: Option<u64>) -> Vec<(Family, u64, u64)> {
        let sweep = |case| {
            if let Case::Sweep(it) = case { Some((it.of, it.shapes, it.seed)) } else { None }
        };
        suite.cases(seed).into_iter().filter_map(sweep).collect()
    }

    #[test]
    fn suites_are_as_large_as_the_docs_say() {
        let kinds = ["gemm", "conv", "rnn", "attention"];
        assert_eq!(kinds.map(|kind| timed(Suite::Quick, kind)), [13, 6, 2, 1]);
        assert_eq!(kinds.map(|kind| timed(Suite::Standard, kind)), [60, 36, 10, 13]);
        assert_eq!(swept(Suite::Quick, None), []);
        assert_eq!(
            swept(Suite::Standard, Some(5)),
            [(Gemm, 3000, 5), (Gemm, 1500, 5), (Conv, 200, 5), (Attention, 120, 5)]
        );
        assert_eq!(
            swept(Suite::Deep, None),
            [(Gemm, 19400, 1), (Gemm, 6000, 1), (Conv, 600, 1), (Attention, 240, 1)]
        );
    }

    #[test]
    fn deep_runs_each_case_that_has_engines_on_all_of_them() {
        let deep = Suite::Deep.cases(None);
        let on_all = deep.iter().filter(|case| case.engine() == EngineChoice::All).count();
        assert_eq!(
            on_all,
            ["gemm", "conv", "attention"]
                .map(|kind| timed(Suite::Deep, kind))
                .iter()
                .sum::<usize>()
        );
    }
}
