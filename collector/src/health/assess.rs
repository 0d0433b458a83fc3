//! A node's status: every reason for concern, each from one kind of evidence, and the worst of them.

use std::{cmp::Reverse, collections::BTreeSet};

use gpuvitals_model::{
    Blame, CLOCK_TOLERANCE, Class, OpenFailure, Scope, component,
    finding::{Cause, Finding, Kind, Standing},
    health::{Action, Concern, Health},
    knowledge::xid_as_logged,
    node::{GpuStatus, NodeStatus, Reason},
    text::{count, span},
};
use jiff::{SignedDuration, Timestamp};

use super::{
    Contact, FleetContext,
    state::{GpuState, HealthState},
};

/// How long an Xid counts against a GPU that has passed no test since.
const ALARM_LASTS: SignedDuration = SignedDuration::from_hours(7 * 24);

struct Assessment<'a> {
    state: &'a HealthState,
    findings: Vec<&'a Finding>,
    now: Timestamp,
    reasons: Vec<Reason>,
}

impl FleetContext {
    /// Worst first.
    pub(crate) fn reasons(
        &self,
        name: &str,
        state: &HealthState,
        findings: &[Finding],
        contact: Option<Contact>,
        now: Timestamp,
    ) -> Vec<Reason> {
        let findings = self.findings_of(name, findings);
        let mut node = Assessment { state, findings, now, reasons: Vec::new() };
        node.weigh_findings();
        node.weigh_concerns();
        node.weigh_problems();
        node.weigh_failures(self);
        node.weigh_relapses(self);
        node.weigh_alarms();
        node.weigh_coverage();
        if let Some(contact) = contact {
            node.weigh_contact(contact);
        }
        let mut reasons = node.reasons;
        reasons.sort_by_key(|reason| Reverse((reason.health, reason.action)));
        reasons
    }

    /// Without its GPUs.
    pub(crate) fn assess(
        &self,
        name: &str,
        state: &HealthState,
        findings: &[Finding],
        contact: Option<Contact>,
        now: Timestamp,
    ) -> NodeStatus {
        let reasons = self.reasons(name, state, findings, contact, now);
        NodeStatus {
            name: name.to_owned(),
            rack: state.rack.as_ref().map(|(_, rack)| rack.clone()),
            health: reasons.first().map_or(Health::Healthy, |worst| worst.health),
            action: reasons.iter().map(|reason| reason.action).max().unwrap_or(Action::None),
            reasons,
            runs: state.runs(),
            last_run: state.stacks.values().map(|stack| stack.last_run).max(),
            stalest_test: devices(state).map(|(_, gpu)| gpu.tested).min().flatten(),
            last_heard: contact.map(|contact| contact.heard),
            connected: contact.is_some_and(|contact| contact.connected),
            simulated: state.simulated,
            versions: (*state.versions).clone(),
            gpus: Vec::new(),
            silenced_until: None,
            silence_note: None,
            differences: Vec::new(),
        }
    }
}

impl HealthState {
    /// Nothing is known of a node that has left the fleet, so it is never healthy.
    pub(crate) fn mark_gone(&self, node: &mut NodeStatus, now: Timestamp) {
        let last = self
            .newest()
            .map(|newest| format!("; its last record is {} old", span(now.duration_since(newest))));
        let message = format!("it has left the fleet{}", last.unwrap_or_default());
        node.reasons.push(Reason {
            health: Health::Silent,
            action: Action::None,
            gpu: None,
            message,
            finding: None,
        });
        node.reasons.sort_by_key(|reason| Reverse((reason.health, reason.action)));
        node.health = node.health.max(Health::Silent);
    }

    /// Adds its GPUs to the node's status.
    pub(crate) fn with_gpus(&self, node: NodeStatus) -> NodeStatus {
        let status = |(uuid, gpu): (&String, &GpuState)| GpuStatus {
            uuid: uuid.clone(),
            index: self.boards.get(uuid).and_then(|board| board.index),
            pci_address: gpu.pci_address.clone(),
            model: gpu.model.clone(),
            health: (node.reasons.iter())
                .find(|reason| reason.gpu.as_ref().is_none_or(|named| named == uuid))
                .map_or(Health::Healthy, |reason| reason.health),
            last_tested: gpu.tested,
        };
        let mut gpus = Vec::from_iter(devices(self).map(status));
        gpus.sort_by_key(|gpu| gpu.index);
        NodeStatus { gpus, ..node }
    }
}

/// The node's GPUs. Results that name none stand for one only where there are no others.
fn devices(state: &HealthState) -> impl Iterator<Item = (&String, &GpuState)> {
    state.gpus.iter().filter(|(uuid, _)| !uuid.is_empty() || state.gpus.len() == 1)
}

/// Whether a finding lays its harm, at least in part, on a stack's libraries.
fn blames_a_stack(finding: &Finding) -> bool {
    finding.cause == Cause::Upgrade
        && finding.changes.iter().any(|change| !component::is_node_wide(&change.component))
}

fn is_of_the_driver(finding: &Finding) -> bool {
    finding.kind == Kind::Failure && finding.cases.is_empty()
}

impl Assessment<'_> {
    fn add(&mut self, health: Health, action: Action, gpu: Option<&str>, message: String) {
        let gpu = gpu.filter(|uuid| !uuid.is_empty()).map(str::to_owned);
        self.push(Reason { health, action, gpu, message, finding: None });
    }

    /// A fault of the whole node, which names the finding that tells of the same.
    fn add_outage(&mut self, class: Class, action: Action, message: String) {
        let finding = self.findings.iter().find(|finding| {
            finding.cause == Cause::Node
                && is_of_the_driver(finding)
                && finding.class == Some(class)
        });
        let finding = finding.map(|finding| finding.id.clone());
        self.push(Reason { health: Health::Faulty, action, gpu: None, message, finding });
    }

    fn remark(&mut self, message: String) {
        self.add(Health::Healthy, Action::None, None, message);
    }

    fn push(&mut self, reason: Reason) {
        if !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
    }

    fn weigh_findings(&mut self) {
        const REMARK: (Health, Action) = (Health::Healthy, Action::None);
        for finding in self.findings.clone() {
            let breaks = matches!(finding.kind, Kind::WrongResult | Kind::Failure);
            let is_broken = breaks && finding.status == Standing::Confirmed;
            let mut of_the_node =
                finding.changes.iter().filter(|it| component::is_node_wide(&it.component));
            let blames_the_node = of_the_node.clone().next().is_some();
            let rolled_back = of_the_node.any(|change| {
                self.state.versions.get(&change.component).is_some_and(|now| *now != change.to)
            });
            let (health, action) = match finding.cause {
                Cause::Upgrade if rolled_back => continue,
                // The stack whose run missed the driver may never be run again.
                Cause::Node if is_of_the_driver(finding) && self.state.driver_works() => continue,
                Cause::Gpu if is_broken => (Health::Faulty, Action::Reset),
                Cause::Node if is_broken => (Health::Faulty, Action::Investigate),
                // Silence is judged from heartbeats, which are fresher than any finding.
                _ if matches!(finding.kind, Kind::Silent | Kind::NumericsChanged) => REMARK,
                _ if finding.acknowledged.is_some() => REMARK,
                // Every job runs the node's driver, whatever its stack.
                Cause::Upgrade if breaks && blames_the_node => {
                    (Health::Degraded, Action::Investigate)
                }
                Cause::Upgrade if blames_a_stack(finding) => REMARK,
                Cause::Unknown => REMARK,
                Cause::Upgrade | Cause::Gpu | Cause::Node | Cause::Rack => {
                    (Health::Degraded, Action::Investigate)
                }
            };
            let own = finding.gpus.iter().filter(|uuid| self.state.gpus.contains_key(*uuid));
            let mut gpus: Vec<_> = own.cloned().map(Some).collect();
            if finding.gpus.is_empty() {
                gpus.push(None);
            }
            let is_to_blame =
                finding.cause == Cause::Upgrade && breaks && health == Health::Degraded;
            let advice = if is_to_blame { "; roll the node back or drain it" } else { "" };
            for gpu in gpus {
                let (message, finding) =
                    (format!("{}{advice}", finding.summary), Some(finding.id.clone()));
                self.push(Reason { health, action, gpu, message, finding });
            }
        }
    }

    fn weigh_concerns(&mut self) {
        for concern in &self.state.concerns {
            let message = concern.message.clone();
            match (concern.health, concern.gpu.as_deref()) {
                (Health::Faulty, None) => self.add_outage(concern.class, concern.action, message),
                (health, gpu) => self.add(health, concern.action, gpu, message),
            }
        }
    }

    fn weigh_problems(&mut self) {
        let passed = self.state.gpus.values().filter_map(|gpu| gpu.passed).max();
        for (name, stack) in &self.state.stacks {
            for problem in self.state.problems(stack) {
                let message = problem.message.clone();
                match problem.scope {
                    Scope::Node => self.add_outage(problem.class, Action::Investigate, message),
                    Scope::Untested if passed.is_none() => {
                        self.add(Health::Untested, Action::None, None, message);
                    }
                    Scope::Untested => {
                        self.remark(format!("stack {name} was not tested: {message}"))
                    }
                    Scope::Stack => self.remark(format!("stack {name} is defective: {message}")),
                    Scope::Note => {}
                }
            }
        }
    }

    fn weigh_failures(&mut self, context: &FleetContext) {
        let mut defective = BTreeSet::new();
        for (uuid, gpu) in self.state.gpus.iter().filter(|(_, gpu)| !gpu.failures.is_empty()) {
            let (of_stacks, own): (Vec<_>, Vec<_>) =
                gpu.failures.iter().partition(|failure| self.is_the_stacks(context, gpu, failure));
            defective.extend(of_stacks.into_iter().map(|failure| (&failure.stack, &failure.case)));
            let Some(OpenFailure { case, class, blame, .. }) = own.first() else { continue };
            let mut message = format!("{class} in {case}");
            if own.len() > 1 {
                message += &format!(" and {}", count(own.len() - 1, "other case"));
            }
            let (health, action) = match blame {
                Blame::Gpu => (Health::Faulty, Action::Reset),
                _ => (Health::Degraded, Action::Investigate),
            };
            let explains = |finding: &&&Finding| {
                matches!(finding.kind, Kind::WrongResult | Kind::Failure)
                    && (finding.gpus.is_empty() || finding.gpus.contains(uuid))
                    && own.iter().all(|failure| finding.cases.contains(&failure.case))
            };
            let finding = self.findings.iter().find(explains).map(|finding| finding.id.clone());
            let gpu = Some(uuid.clone()).filter(|uuid| !uuid.is_empty());
            self.push(Reason { health, action, gpu, message, finding });
        }
        let defective = Vec::from_iter(defective);
        for cases in defective.chunk_by(|left, right| left.0 == right.0) {
            let (stack, case) = cases[0];
            let others = if cases.len() > 1 { " and other cases" } else { "" };
            self.remark(format!("stack {stack}, not the node, is at fault in {case}{others}"));
        }
    }

    fn is_the_stacks(&self, context: &FleetContext, gpu: &GpuState, failure: &OpenFailure) -> bool {
        let mut upgrades = self.findings.iter().filter(|finding| {
            finding.cause == Cause::Upgrade
                && matches!(finding.kind, Kind::WrongResult | Kind::Failure)
                && finding.cases.contains(&failure.case)
        });
        match (failure.blame, upgrades.next()) {
            (Blame::Gpu, _) => false,
            // A node sees only that all its GPUs fail alike, which a driver brings about as well.
            (_, Some(upgrade)) => upgrade.acknowledged.is_some() || blames_a_stack(upgrade),
            (Blame::Stack, None) => true,
            (Blame::Unplaced, None) => context.is_widespread(self.state, &gpu.model, failure),
        }
    }

    /// Corruption comes and goes, so a second round of passes proves no more than the first did.
    fn weigh_relapses(&mut self, context: &FleetContext) {
        let (now, HealthState { gpus, boards, .. }) = (self.now, self.state);
        for uuid in gpus.keys() {
            let here = boards.get(uuid);
            let elsewhere = || context.removed.get(uuid).into_iter().flatten();
            let why = if here.is_some_and(|it| it.has_relapsed(now)) {
                "its wrong results came back after it had passed"
            } else if elsewhere().any(|it| it.has_relapsed(now)) {
                "its wrong results kept coming back in another node"
            } else if here.is_some_and(|it| it.was_wrong(now))
                && elsewhere().any(|it| it.was_wrong(now))
            {
                "it has computed wrong results in two nodes"
            } else {
                continue;
            };
            self.add(Health::Faulty, Action::Replace, Some(uuid), why.into());
        }
    }

    /// An agent knows best when an Xid is over, so a health report speaks for all before it.
    /// Without one a later pass clears an Xid, unless it calls for new hardware.
    fn weigh_alarms(&mut self) {
        let gpus = &self.state.gpus;
        let mut weighed = BTreeSet::new();
        for event in self.state.alarms.iter().rev() {
            let xid = xid_as_logged(event.kind, event.code, &event.message);
            let passed = match event.gpu.as_ref().and_then(|uuid| gpus.get(uuid)) {
                Some(gpu) => gpu.passed.filter(|_| xid.action != Action::Replace),
                None => devices(self.state).map(|(_, gpu)| gpu.passed).min().flatten(),
            };
            if passed <= Some(event.time)
                && self.state.reported.is_none_or(|(reported, _)| reported < event.time)
                && self.now.duration_since(event.time) < ALARM_LASTS
                && weighed.insert((&event.gpu, event.kind, event.code))
            {
                let message = format!("{}: {}", event.title(), xid.meaning);
                self.add(xid.health, xid.action, event.gpu.as_deref(), message);
            }
        }
    }

    fn weigh_coverage(&mut self) {
        let changed = self.state.driver_changed();
        let unproven: Vec<_> = devices(self.state)
            .filter(|(_, gpu)| gpu.passed.is_none() || gpu.passed < changed)
            .collect();
        let since = match unproven.iter().any(|(_, gpu)| gpu.passed.is_some()) {
            true => " since the driver changed",
            false => "",
        };
        if unproven.len() == devices(self.state).count() {
            self.add(Health::Untested, Action::None, None, format!("no test has passed{since}"));
        } else {
            for (uuid, _) in unproven {
                let message = format!("no test has passed on this GPU{since}");
                self.add(Health::Untested, Action::None, Some(uuid), message);
            }
        }
        let ahead = self.state.newest().map(|newest| newest.duration_since(self.now));
        if let Some(ahead) = ahead.filter(|ahead| *ahead > CLOCK_TOLERANCE) {
            let message = format!("a record dated {} from now hides newer ones", span(ahead));
            self.add(Health::Untested, Action::Investigate, None, message);
        }
    }

    fn weigh_contact(&mut self, contact: Contact) {
        let is_short_lived = self.state.concerns.iter().any(|it| it.code == Concern::SHORT_LIVED);
        if contact.is_silent(self.now) && !is_short_lived {
            let silence = span(self.now.duration_since(contact.heard));
            let message = format!("its agent was last heard from {silence} ago");
            self.add(Health::Silent, Action::Investigate, None, message);
        }
        if contact.clock_ahead.abs() > CLOCK_TOLERANCE {
            let way = if contact.clock_ahead.is_positive() { "ahead of" } else { "behind" };
            let by = span(contact.clock_ahead.abs());
            self.remark(format!("its clock is {by} {way} the collector's"));
        }
        let age = self
            .state
            .newest()
            .map(|newest| self.now.duration_since(newest).max(SignedDuration::ZERO));
        if age.is_some_and(|age| age + contact.dates_ahead < -CLOCK_TOLERANCE) {
            let message = "its agent dates new records before older ones, which hide them".into();
            self.add(Health::Untested, Action::Investigate, None, message);
        }
        if contact.dropped > 0 {
            let dropped = count(contact.dropped as usize, "record");
            self.remark(format!("its spool has dropped {dropped} undelivered"));
        }
    }
}
