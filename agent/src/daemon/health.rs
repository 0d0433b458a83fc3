//! Follows the node's health and spools what changes. Every look at the GPUs goes through here,
//! the tester's too, so that none is lost to the health rules.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Instant,
};

use gpuvitals_model::{
    Body, Class, Run, Verdict,
    health::{Action, Concern, Health, HealthReport},
    text::{count, printable},
};
use gpuvitals_node::{
    child::{self, Role},
    health::{Event, Monitor, Update},
    inventory::Node,
};
use tokio::sync::watch;

use super::{Settings, Shared};
use crate::spool::{Spool, Trouble};

const CHECKPOINT: &str = "health";

pub(super) struct HealthLoop {
    state: Mutex<State>,
    node: watch::Sender<Arc<Node>>,
    pub(super) pulse: watch::Sender<()>,
    has_seen_upgrade: AtomicBool,
    /// What is amiss with the agent's own work, by code, each with when it starts to count.
    conditions: Mutex<BTreeMap<&'static str, (Instant, String)>>,
}

struct State {
    monitor: Monitor,
    /// The monitor's latest.
    report: Option<HealthReport>,
    /// What was last added to it.
    own_concerns: Vec<Concern>,
}

impl HealthLoop {
    pub(super) fn new(settings: &Settings, spool: &Spool) -> Self {
        let monitor =
            Monitor::new(settings.host.clone(), settings.probe_interval, spool.recall(CHECKPOINT))
                .with_state_dir(settings.state_dir.clone());
        Self {
            state: Mutex::new(State { monitor, report: None, own_concerns: Vec::new() }),
            node: watch::Sender::default(),
            pulse: watch::Sender::default(),
            has_seen_upgrade: AtomicBool::new(false),
            conditions: Mutex::default(),
        }
    }

    pub(super) fn distrust_first_probe(&self) {
        lock(&self.state).monitor.distrust_first_probe();
    }

    pub(super) fn run(&self, shared: &Shared) {
        while !shared.stop.is_cancelled() {
            self.poll(shared, &mut lock(&self.state));
            self.pulse.send_replace(());
            thread::sleep(shared.settings.tick());
        }
    }

    /// Probes now, unless probes are paused.
    pub(super) fn probe(&self, shared: &Shared) -> Arc<Node> {
        let mut state = lock(&self.state);
        state.monitor.probe_soon();
        self.poll(shared, &mut state);
        self.node.borrow().clone()
    }

    /// As of the last probe.
    pub(super) fn node(&self) -> watch::Receiver<Arc<Node>> {
        self.node.subscribe()
    }

    /// The verdict in words, counting all that is reported of the node, since passes alone do not
    /// make it healthy.
    pub(super) fn explain(&self, run: &Run) -> String {
        let state = lock(&self.state);
        let concerns = state.report.as_ref().map_or(&[][..], |report| &report.concerns);
        Verdict::explain(std::slice::from_ref(run), concerns)
    }

    /// Whether a node-wide component has changed since the last call.
    pub(super) fn take_upgrade(&self) -> bool {
        self.has_seen_upgrade.swap(false, Ordering::Relaxed)
    }

    /// Reports `message` from the given time on, until the code is given none.
    pub(super) fn set_condition(&self, code: &'static str, condition: Option<(Instant, String)>) {
        let mut conditions = lock(&self.conditions);
        conditions.remove(code);
        conditions.extend(condition.map(|it| (code, it)));
    }

    /// Without a probe, as when the agent stops.
    pub(super) fn report_own_concerns(&self, shared: &Shared) {
        let mut state = lock(&self.state);
        let report = state.changed_report(None, self.own_concerns(shared));
        shared.outbox.post(report.map(|it| (shared.outbox.dates.now(), Body::Health(it))), |_| {});
    }

    fn poll(&self, shared: &Shared, state: &mut State) {
        let access = shared.pause.access();
        let awaited = "the driver is being installed or replaced";
        let awaited = shared.pause.awaits_driver().then(|| (Instant::now(), awaited.into()));
        self.set_condition("driver-awaited", awaited);
        state.monitor.set_paused(access.is_none());
        let Update { report, events, upgraded, checkpoint } = state.monitor.poll(Instant::now());
        child::dismiss(&[Role::Survey]);
        drop(access);
        self.has_seen_upgrade.fetch_or(upgraded, Ordering::Relaxed);
        if **self.node.borrow() != *state.monitor.node() {
            self.node.send_replace(state.monitor.node().clone().into());
        }
        if let Some(latest) = &shared.outbox.latest {
            latest.see_probe(self.node.borrow().clone(), state.monitor.probed_at());
        }

        let dates = &shared.outbox.dates;
        let dated = |Event { age, event }| (dates.now().earlier_by(age), Body::Event(event));
        let mut bodies: Vec<_> = events.into_iter().map(dated).collect();
        let report = state.changed_report(report, self.own_concerns(shared));
        bodies.extend(report.map(|report| {
            let uptime = Some(shared.settings.host.uptime()).filter(|it| !it.is_zero());
            let booted = uptime.and_then(|it| jiff::Timestamp::now().checked_sub(it).ok());
            (dates.now(), Body::Health(HealthReport { booted, ..report }))
        }));
        if !bodies.is_empty() || checkpoint.is_some() {
            let note =
                |spool: &mut Spool| checkpoint.iter().for_each(|it| spool.note(CHECKPOINT, it));
            shared.outbox.post(bodies, note);
        }
    }

    /// None of them is the GPUs' fault, so none makes the node unhealthy.
    fn own_concerns(&self, shared: &Shared) -> Vec<Concern> {
        let troubles = shared.outbox.with(|spool| {
            spool.retry();
            spool.troubles()
        });
        let troubles = troubles.into_iter().map(|trouble| match trouble {
            Trouble::Unwritable(_) => ("spool-unwritable", trouble.to_string()),
            Trouble::Unreadable(_) => ("spool-unreadable", trouble.to_string()),
            Trouble::Damaged(_) => ("spool-damaged", trouble.to_string()),
        });
        let conditions = lock(&self.conditions);
        let conditions = (conditions.iter().filter(|(_, (from, _))| *from <= Instant::now()))
            .map(|(&code, (_, message))| (code, message.clone()));
        let concern = |(code, message): (&str, String)| Concern {
            code: code.into(),
            gpu: None,
            health: Health::Healthy,
            class: Class::Unknown,
            message,
            action: Action::Investigate,
        };
        let notices = [
            (shared.settings.is_short_lived, Concern::SHORT_LIVED, "it is expected to go away"),
            (shared.stop.is_cancelled(), Concern::AGENT_STOPPED, "its agent has shut down"),
        ];
        let notices =
            notices.into_iter().filter(|&(holds, ..)| holds).map(|(_, code, message)| Concern {
                class: Class::Harmless,
                action: Action::None,
                ..concern((code, message.into()))
            });
        troubles.chain(conditions).map(concern).chain(notices).collect()
    }
}

impl State {
    /// The whole report, if either part of it has changed.
    fn changed_report(
        &mut self,
        report: Option<HealthReport>,
        own: Vec<Concern>,
    ) -> Option<HealthReport> {
        let codes =
            |concerns: &[Concern]| Vec::from_iter(concerns.iter().map(|it| it.code.clone()));
        if report.is_none() && codes(&own) == codes(&self.own_concerns) {
            return None;
        }
        (self.report, self.own_concerns) = (report.or(self.report.take()), own);
        let mut whole = self.report.clone()?;
        whole.concerns.extend(self.own_concerns.iter().cloned());
        tracing::info!("the node has {}", count(whole.concerns.len(), "concern"));
        for Concern { code, message, .. } in &whole.concerns {
            tracing::info!("{code}: {}", printable(message));
        }
        Some(whole)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
