//! The GPUs that the node has had. One that drops out of the PCI bus leaves no trace that a
//! single look could find.

use gpuvitals_model::{
    Class, Gpu,
    health::{Action, Concern, Health},
};
use serde::{Deserialize, Serialize};

use crate::inventory::Survey;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct KnownGpus(Vec<Member>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Member {
    pub(super) uuid: String,
    pub(super) model: String,
    pci_address: String,
    /// Reboots since it was last on the bus.
    boots_missed: u32,
    /// For the repair of a GPU that no longer answers.
    #[serde(default)]
    last_seen: Option<Gpu>,
}

impl KnownGpus {
    /// A GPU that is missing over two reboots was taken out on purpose.
    pub(super) fn reboot(&mut self) {
        self.0.iter_mut().for_each(|member| member.boots_missed += 1);
        self.0.retain(|member| member.boots_missed < 2);
    }

    pub(super) fn at(&self, pci_address: &str) -> Option<&Member> {
        self.0.iter().find(|member| member.pci_address == pci_address)
    }

    /// The GPUs that answered, and then those that did not, as last seen.
    pub(super) fn describe(&self, survey: &Survey) -> Vec<Gpu> {
        let answered =
            survey.node.readings.iter().map(|gpu| Gpu { temperature_c: None, ..gpu.gpu() });
        answered.chain(self.silent(survey).filter_map(|member| member.last_seen.clone())).collect()
    }

    /// Those that should have answered and did not.
    pub(super) fn silent(&self, survey: &Survey) -> impl Iterator<Item = &Member> {
        self.0.iter().filter(|member| {
            survey.node.readings.iter().all(|gpu| gpu.uuid != member.uuid)
                && !survey.withheld.contains(&member.pci_address)
        })
    }

    /// Takes in who is there, and gives a concern for each GPU that has vanished.
    pub(super) fn call(&mut self, survey: &Survey) -> Vec<Concern> {
        let is_on_bus = |member: &Member| survey.on_bus.contains(&member.pci_address);
        // As many as before, at other addresses: the machine was rebuilt or the VM has moved.
        if survey.on_bus.len() >= self.0.len() {
            self.0.retain(is_on_bus);
        }
        let present = survey.node.readings.iter().filter_map(|gpu| {
            let (uuid, model) = (gpu.uuid.clone(), gpu.model.clone());
            let (pci_address, last_seen) = (gpu.pci_address.clone()?, Some(lasting(&gpu.gpu())));
            Some(Member { uuid, model, pci_address, boots_missed: 0, last_seen })
        });
        for member in present.filter(is_on_bus) {
            self.0.retain(|old| old.uuid != member.uuid && old.pci_address != member.pci_address);
            self.0.push(member);
        }
        self.0.sort_by(|left, right| left.pci_address.cmp(&right.pci_address));
        self.0.iter_mut().filter(|member| is_on_bus(member)).for_each(|it| it.boots_missed = 0);
        self.0.iter().filter(|member| !is_on_bus(member)).map(Member::vanished).collect()
    }
}

impl Member {
    fn vanished(&self) -> Concern {
        let (health, action, what) = match self.boots_missed {
            0 => (Health::Faulty, Action::Reboot, "has vanished from the PCI bus"),
            _ => (
                Health::Degraded,
                Action::Replace,
                "did not come back after the reboot; if it was removed, the next reboot clears this",
            ),
        };
        Concern {
            code: "gpu-vanished".into(),
            gpu: Some(self.uuid.clone()),
            health,
            class: Class::HardwareFault,
            message: format!("the {} at {} {what}", self.model, self.pci_address),
            action,
        }
    }
}

/// Without what may change at every probe, and so is worth neither a report nor a write.
pub(super) fn lasting(gpu: &Gpu) -> Gpu {
    let mut gpu = Gpu { temperature_c: None, ..gpu.clone() };
    gpu.counters.ecc_corrected = None;
    gpu
}
