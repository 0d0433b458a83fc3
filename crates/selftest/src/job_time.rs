//! Estimates a job's time in the libraries, from its suite's call counts. The estimate is a result
//! like any other, so findings follow it too.

use std::collections::HashMap;

use gpuvitals_model::{CaseName, CaseResult, Measure, Outcome, Run, SuiteFile};
use xxhash_rust::xxh3::xxh3_64;

/// One for each GPU that timed all of the suite's counted cases.
pub(crate) fn estimates(suite: &SuiteFile, run: &Run) -> Vec<CaseResult> {
    let counted = suite.entries.iter().filter(|entry| entry.timed && entry.calls > 0);
    let mut counted = Vec::from_iter(counted.map(|entry| (entry.case.name(), entry.calls)));
    counted.sort();
    // An edited suite is another sum, which must not be compared with the old one.
    let listing =
        String::from_iter(counted.iter().map(|(case, calls)| format!("{calls} {case}\n")));
    let name = CaseName::of_job(&suite.name, xxh3_64(listing.as_bytes()) as u32);
    let timed = run.results.iter().filter_map(|it| Some(((it.gpu?, &it.case), it.seconds()?)));
    let times = HashMap::<_, _>::from_iter(timed);
    let estimate = |gpu| {
        let parts =
            counted.iter().map(|(case, calls)| Some(times.get(&(gpu, case))? * *calls as f64));
        let seconds = parts.sum::<Option<f64>>().filter(|&seconds| seconds > 0.0)?;
        let measure = Some(Measure::Seconds(seconds));
        Some(CaseResult { measure, ..CaseResult::new(Some(gpu), name.clone(), Outcome::Pass) })
    };
    (0..run.gpus.len() as u16).filter_map(estimate).collect()
}
