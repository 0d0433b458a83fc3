//! What a vendor asks for, in Markdown.

use std::{cmp::Reverse, fmt::Write};

use gpuvitals_model::{
    Blame, CaseName, Versions,
    finding::{Cause, Finding},
    history::{HistoryQuery, Topic},
    text::{count, few, printable, shell_word},
};
use jiff::Timestamp;

use super::{Past, pytorch};
use crate::{Fleet, FleetError, Snapshot};

/// How many of a finding's nodes are described.
const NODES: usize = 3;
const ROWS: usize = 20;

impl Fleet {
    /// `subject` is a node's name, or else a finding's id.
    pub(crate) fn report(&self, snapshot: &Snapshot, subject: &str) -> Result<String, FleetError> {
        let finding = snapshot.analysis.finding(&subject.trim().to_ascii_lowercase());
        let finding = finding.filter(|_| !self.replica.knows(subject));
        let nodes = match finding {
            Some(finding) => finding.nodes.iter().take(NODES).cloned().collect(),
            None if self.replica.knows(subject) => vec![subject.to_owned()],
            None => return Err(FleetError::not_found("no node or finding", subject)),
        };
        let mut report = Report::default();
        match finding {
            Some(finding) => report.finding(finding),
            None => report.line(&format!("# GPU node {}", plain(subject))),
        }
        let version = env!("CARGO_PKG_VERSION");
        report.line(&format!("Written by gpuvitals {version} at {}.", minute(Timestamp::now())));
        let of_the_node = snapshot
            .analysis
            .findings()
            .iter()
            .filter(|it| it.nodes.iter().any(|it| it == subject));
        let mut upgrades =
            finding.into_iter().chain(of_the_node).filter(|it| it.cause == Cause::Upgrade);
        let mut defect = upgrades.find_map(|it| it.cases.first().cloned());
        for node in &nodes {
            let past = self.past(snapshot, node, &HistoryQuery::default(), &Default::default())?;
            report.line(&format!("## {}", plain(node)));
            if past.simulated {
                report.line("**This node is simulated. Do not send this report.**");
            }
            if let Some((status, _)) = self.any_node(snapshot, node)? {
                report.line(&format!("It is {}.", status.health));
                let place = |gpu: &Option<String>| {
                    gpu.as_ref().map_or_else(String::new, |it| past.label(it))
                };
                let reasons = status.reasons.iter().map(|it| [place(&it.gpu), it.message.clone()]);
                report.table("Why", ["GPU", "Reason"], reasons);
            }
            report.node(&past);
            let of_stacks = past.failures.iter().filter(|(_, it)| it.latest.blame == Blame::Stack);
            let can_be_shown = of_stacks
                .filter(|((_, case), _)| case.case().as_ref().and_then(pytorch::script).is_some());
            defect = defect
                .or(can_be_shown.max_by_key(|(_, it)| it.last).map(|((_, case), _)| case.clone()));
        }
        defect.inspect(|case| report.defect(case));
        report.line("## Before you send this");
        report.line(
            "Run `sudo nvidia-bug-report.sh` on the node, if you can before it is reset or rebooted, and attach \
             `nvidia-bug-report.log.gz`.",
        );
        Ok(report.0.trim_end().to_owned() + "\n")
    }
}

#[derive(Default)]
struct Report(String);

impl Report {
    fn line(&mut self, markdown: &str) {
        self.0.extend([markdown, "\n\n"]);
    }

    /// Nothing is written for a table without rows.
    fn table<const N: usize>(
        &mut self,
        title: &str,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows = Vec::from_iter(rows);
        if rows.is_empty() {
            return;
        }
        _ = writeln!(self.0, "### {title}\n\n| {} |\n|{}", header.join(" | "), "---|".repeat(N));
        for row in rows.iter().take(ROWS) {
            _ = writeln!(self.0, "| {} |", row.each_ref().map(|cell| plain(cell)).join(" | "));
        }
        self.0.push('\n');
        if rows.len() > ROWS {
            self.line(&format!("And {} more.", rows.len() - ROWS));
        }
    }

    fn finding(&mut self, finding: &Finding) {
        self.line(&format!("# {}", plain(&finding.summary)));
        let effect = finding.effect_pct.zip(finding.interval_pct).map(|(effect, [low, high])| {
            format!("{effect:+.1}% (95% interval {low:+.1}% to {high:+.1}%)")
        });
        let facts = [
            ("Finding", format!("{}, {}", finding.id, finding.status)),
            ("Change", finding.upgrade()),
            ("Effect", effect.unwrap_or_default()),
            ("Since", finding.since.map(minute).unwrap_or_default()),
            ("GPU models", finding.gpu_models.join(", ")),
            (
                "Nodes",
                format!("{}: {}", count(finding.nodes.len(), "node"), few(&finding.nodes, 10)),
            ),
            ("Cases", few(&finding.cases, 5)),
            ("Events", finding.events.join(", ")),
        ];
        let facts = facts.into_iter().filter(|(_, value)| !value.is_empty());
        self.table("In brief", ["Fact", "Value"], facts.map(|(name, value)| [name.into(), value]));
    }

    fn node(&mut self, past: &Past) {
        fn known(value: Option<impl ToString>) -> String {
            value.map_or_else(|| "not known".into(), |it| it.to_string())
        }
        let mut gpus = Vec::from_iter(past.gpus.values());
        gpus.sort_by_key(|gpu| (gpu.index, &gpu.pci_address));
        gpus.splice(
            ..0,
            past.replaced.iter().rev().filter(|it| !past.gpus.contains_key(&it.uuid)).take(NODES),
        );
        let boards = gpus.iter().map(|it| {
            let (serial, part, vbios) =
                (it.serial.as_ref(), it.part_number.as_ref(), it.vbios.as_ref());
            [
                past.label(&it.uuid),
                it.model.clone(),
                known(serial),
                known(part),
                known(it.module_slot),
                known(vbios),
                it.uuid.clone(),
            ]
        });
        self.table(
            "GPUs",
            ["GPU", "Model", "Serial number", "Part number", "Module slot", "VBIOS", "UUID"],
            boards,
        );
        let counters = gpus.iter().map(|gpu| {
            let it = gpu.counters;
            [
                past.label(&gpu.uuid),
                known(it.ecc_corrected),
                known(it.ecc_uncorrected),
                known(it.remapped_rows),
            ]
        });
        self.table(
            "Lifetime counters",
            ["GPU", "Corrected ECC errors", "Uncorrected ECC errors", "Remapped rows"],
            counters,
        );
        let listed = |it: &Versions| {
            Vec::from_iter(it.iter().map(|(name, it)| format!("{name} {it}"))).join(", ")
        };
        let stacks = past
            .latest
            .iter()
            .map(|(name, (time, run))| [name.clone(), minute(*time), listed(&run.versions)]);
        let node = ["the node, now".into(), String::new(), listed(&past.versions)];
        self.table(
            "Versions",
            ["Stack", "Last tested", "Versions"],
            [node].into_iter().chain(stacks),
        );

        let failures = past.failures.iter().map(|((gpu, case), it)| {
            (
                it.last,
                it.first,
                it.times,
                gpu,
                format!("{} in {case}", it.latest.class),
                &it.latest.message,
            )
        });
        let xids = past.xids.iter().map(|((gpu, kind, code), it)| {
            (it.last, it.first, it.times, gpu, format!("{} {code}", kind.title()), &it.latest)
        });
        // Xids come first, since one can fail more cases than the table holds.
        let mut failed = [Vec::from_iter(xids), Vec::from_iter(failures)];
        failed.iter_mut().for_each(|rows| rows.sort_by_key(|it| Reverse(it.0)));
        let failed = failed.concat();
        if failed.is_empty() {
            self.line("No test has failed on it, and no Xid has been logged.");
        }
        let failed = failed.into_iter().map(|(last, first, times, gpu, what, message)| {
            let gpu = gpu.as_ref().map_or_else(String::new, |uuid| past.label(uuid));
            [what, gpu, times.to_string(), minute(first), minute(last), message.clone()]
        });
        self.table(
            "What failed",
            ["What", "GPU", "Times", "First", "Last", "Latest message"],
            failed,
        );
        let changes = past
            .events
            .iter()
            .rev()
            .filter(|it| matches!(it.kind, Topic::Upgrade | Topic::Swap | Topic::Reboot));
        self.table(
            "What changed",
            ["When", "What"],
            changes.map(|it| [minute(it.time), it.message.clone()]),
        );
        past.pruned_until
            .inspect(|&it| self.line(&format!("Tests up to {} are no longer kept.", minute(it))));
    }

    fn defect(&mut self, name: &CaseName) {
        let Some(case) = name.case() else { return };
        self.line("## To reproduce it");
        self.line("With the job's libraries on the loader's path, this makes the very call:");
        self.line(&format!("```sh\ngpuvitals check --case {}\n```", shell_word(&case.to_string())));
        if let Some(script) = pytorch::script(&case) {
            self.line("This makes it through PyTorch, which may choose another kernel. An error near 1, or nan, is a wrong result:");
            self.line(&format!("```python\n{script}```"));
        }
    }
}

fn minute(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

/// Text that Markdown shows as it is.
fn plain(text: &str) -> String {
    let escape = |c: char| r"\`*_[]<>|&#~$@".contains(c).then_some('\\').into_iter().chain([c]);
    printable(text).chars().flat_map(escape).collect()
}
