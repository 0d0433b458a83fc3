//! Our readings against those of `nvidia-smi -q`, on GPUs that nothing else is using.

use std::{process::Command, time::Instant};

use gpuvitals_model::{
    health::Health,
    readings::{FabricFlag, FabricState, FabricSummary, Readings, Recovery, Throttle},
};
use gpuvitals_node::{health, host::Host};

/// One GPU's part of the XML report, and where it differs from our readings.
struct Comparison<'a> {
    xml: &'a str,
    compared: usize,
    differences: Vec<String>,
}

/// The text at a path of tags; none for a tag that this driver lacks or that says "N/A".
fn text_at<'a>(xml: &'a str, path: &str) -> Option<&'a str> {
    let inside = |xml: &'a str, tag| {
        Some(xml.split_once(&format!("<{tag}>"))?.1.split_once(&format!("</{tag}>"))?.0.trim())
    };
    path.split('/')
        .try_fold(xml, inside)
        .filter(|text| *text != "N/A" && !text.contains("eprecated"))
}

impl Comparison<'_> {
    fn compare(&mut self, path: &str, ours: Option<String>, agree: impl Fn(&str, &str) -> bool) {
        let Some(theirs) = text_at(self.xml, path) else { return };
        println!("{path}: {theirs} / {ours:?}");
        self.compared += 1;
        if !ours.as_ref().is_some_and(|ours| agree(theirs, ours)) {
            self.differences.push(format!("{path}: nvidia-smi has {theirs}, we have {ours:?}"));
        }
    }

    fn text(&mut self, path: &str, ours: Option<&str>) {
        self.compare(path, ours.map(str::to_owned), str::eq_ignore_ascii_case);
    }

    fn flag(&mut self, path: &str, ours: Option<bool>) {
        let is_set = |word: &str| ["Yes", "Enabled", "Active", "True", "Degraded"].contains(&word);
        self.compare(path, ours.map(|flag| flag.to_string()), |theirs, ours| {
            is_set(theirs).to_string() == ours
        });
    }

    fn number(&mut self, path: &str, ours: Option<impl ToString>, tolerance: f64) {
        let value = |text: &str| text.split([' ', 'x']).next().unwrap().parse().unwrap_or(f64::NAN);
        let agree = |theirs: &str, ours: &str| (value(theirs) - value(ours)).abs() <= tolerance;
        self.compare(path, ours.map(|number| number.to_string()), agree);
    }

    fn fabric(&mut self, gpu: &Readings) {
        let fabric = gpu.fabric.as_ref();
        let is_over = fabric.map(|it| (it.state != FabricState::Waiting).to_string());
        // A GPU without switches can say "Completed" with the status "Not Supported".
        if text_at(self.xml, "fabric/status") != Some("Not Supported") {
            self.compare("fabric/state", is_over, |theirs, ours| {
                (theirs == "Completed").to_string() == ours
            });
        }
        let Some(fabric) = fabric.filter(|it| it.state == FabricState::Joined) else { return };
        self.text("fabric/status", Some("Success"));
        self.compare("fabric/clusterUuid", Some(fabric.spans_nodes.to_string()), |theirs, ours| {
            theirs.contains(|c| !['0', '-'].contains(&c)).to_string() == ours
        });
        let summary =
            fabric.health.summary.map(|it: FabricSummary| it.to_string().replace('-', " "));
        self.text("fabric/health/summary", summary.as_deref());
        for (tag, flag) in [
            ("bandwidth", FabricFlag::DegradedBandwidth),
            ("route_recovery_in_progress", FabricFlag::RouteRecovery),
            ("route_unhealthy", FabricFlag::RouteUnhealthy),
            ("access_timeout_recovery", FabricFlag::AccessTimeoutRecovery),
        ] {
            self.flag(&format!("fabric/health/{tag}"), Some(fabric.health.flags.contains(&flag)));
        }
    }

    fn all(&mut self, gpu: &Readings) {
        let mebibytes = |bytes: Option<u64>| bytes.map(|bytes| bytes >> 20);
        let (remap, pcie) = (gpu.row_remap.as_ref(), &gpu.pcie);
        self.text("product_name", Some(&gpu.model));
        self.text("serial", gpu.serial.as_deref());
        self.text("board_part_number", gpu.part_number.as_deref());
        self.number("module_id", gpu.module_slot.or(Some(0)), 0.0);
        self.text("vbios_version", gpu.vbios.as_deref());
        self.text("gsp_firmware_version", gpu.gsp_firmware.as_deref());
        self.compare("pci/pci_bus_id", gpu.pci_address.clone(), |theirs, ours| {
            theirs.to_lowercase().ends_with(ours)
        });
        self.fabric(gpu);
        self.flag("c2c_mode", Some(gpu.has_c2c));
        self.flag("channel_repair_pending", gpu.repairs.channel_pending);
        self.flag("tpc_repair_pending", gpu.repairs.tpc_pending);
        self.flag("unrepairable_memory", gpu.repairs.unrepairable_memory);
        // The processor can give a guest away where NVML does not.
        self.compare("virtualization_mode", Some(gpu.is_in_guest.to_string()), |theirs, ours| {
            !["Pass-Through", "VGPU"].contains(&theirs) || ours == "true"
        });
        self.flag("persistence_mode", gpu.persistence_mode);
        self.flag("mig_mode/current_mig", Some(gpu.mig_mode));
        self.number("temperature/gpu_temp", gpu.temperature_c, 5.0);
        self.number("temperature/memory_temp", gpu.memory_temperature_c, 5.0);
        self.number("temperature/gpu_temp_slow_threshold", gpu.slowdown_temperature_c, 0.0);
        self.number("gpu_power_readings/power_draw", gpu.power_watts, 60.0);
        self.number("gpu_power_readings/average_power_draw", gpu.power_watts, 60.0);
        self.number("gpu_power_readings/current_power_limit", gpu.power_limit_watts, 0.5);
        self.number("max_clocks/sm_clock", gpu.max_sm_clock_mhz, 0.0);
        self.number("clocks/mem_clock", gpu.memory_clock_mhz, 0.0);
        self.flag(
            "clocks_event_reason_hw_thermal_slowdown",
            Some(gpu.throttles.contains(&Throttle::HardwareThermal)),
        );
        self.flag(
            "clocks_event_reason_hw_power_brake_slowdown",
            Some(gpu.throttles.contains(&Throttle::PowerBrake)),
        );
        self.number("fb_memory_usage/total", mebibytes(gpu.memory_total_bytes), 1.0);
        self.number("fb_memory_usage/used", mebibytes(gpu.memory_used_bytes), 16.0);
        self.number("utilization/gpu_util", gpu.utilization_pct, 10.0);
        self.flag("sram_threshold_exceeded", gpu.ecc.sram_threshold_exceeded);
        self.number("remapped_row_corr", remap.map(|remap| remap.corrected_rows), 0.0);
        self.number("remapped_row_unc", remap.map(|remap| remap.uncorrected_rows), 0.0);
        self.flag("remapped_row_pending", remap.map(|remap| remap.pending));
        self.flag("remapped_row_failure", remap.map(|remap| remap.failed));
        self.flag("pending_retirement", gpu.retired_pages.as_ref().map(|pages| pages.pending));
        self.number("pcie_gen/max_link_gen", pcie.max_generation, 0.0);
        self.number("link_widths/max_link_width", pcie.max_width, 0.0);
        self.number("link_widths/current_link_width", pcie.width, 0.0);
        self.number("replay_counter", pcie.replays, 5.0);
        let is_needed = gpu.recovery.map(|recovery| (recovery != Recovery::NotNeeded).to_string());
        self.compare("gpu_recovery_action", is_needed, |theirs, ours| {
            (theirs != "None").to_string() == ours
        });
        // Our totals take in SRAM as well.
        let at_least = |theirs: &str, ours: &str| theirs.parse::<u64>().ok() <= ours.parse().ok();
        for (path, ours) in [
            ("volatile/dram_correctable", gpu.ecc.corrected),
            ("volatile/dram_uncorrectable", gpu.ecc.uncorrected),
            ("aggregate/dram_correctable", gpu.ecc.lifetime_corrected),
            ("aggregate/dram_uncorrectable", gpu.ecc.lifetime_uncorrected),
        ] {
            self.compare(path, ours.map(|count| count.to_string()), at_least);
        }
    }
}

#[test]
#[ignore = "needs an idle NVIDIA GPU"]
fn the_readings_agree_with_nvidia_smi() {
    let report = Command::new("nvidia-smi").args(["-q", "-x"]).output().unwrap();
    let report = String::from_utf8(report.stdout).unwrap();
    let mut host = Host::current();
    host.launch.program = Some(crate::binary());
    let start = Instant::now();
    let node = health::examine(&host);
    println!("surveyed in {:?}: {node:#?}", start.elapsed());

    assert_eq!(text_at(&report, "driver_version"), Some(&*node.versions["driver"]));
    let gpus: Vec<_> = report.split("<gpu id=").skip(1).collect();
    assert_eq!(gpus.len(), node.readings.len());
    for (xml, ours) in gpus.into_iter().zip(&node.readings) {
        assert!(xml.contains(&format!("<uuid>{}</uuid>", ours.uuid)));
        let mut comparison = Comparison { xml, compared: 0, differences: Vec::new() };
        comparison.all(ours);
        assert_eq!(comparison.differences, [""; 0]);
        assert!(comparison.compared >= 10, "the report's layout has changed");
    }
    assert!(node.concerns.iter().all(|concern| concern.health == Health::Healthy));
    assert!(node.devices.iter().all(|device| device.busy().is_none()));
}
