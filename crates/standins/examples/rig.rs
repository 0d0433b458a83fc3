//! A [`Rig`] for tests that are shell scripts: `rig FOLDER [KEY=VALUE]...` makes a node there or
//! changes it, and prints the variables that put a process on it. Each call replaces the faults and
//! the jobs of the one before.

use std::{env, path::Path, process::ExitCode};

use gpuvitals_standins::{
    Effect::{ErraticValue, Hang, Slower, WrongValue},
    Library, Rig,
    script::{Failure, Listing, Sensor},
};

const GPUS: u32 = 2;
const USAGE: &str = "usage: rig FOLDER [sick=GPU] [hung=GPU] [busy=GPU] [xid=CODE] [defect=WORK] \
    [slower=TIMES] [driver=VERSION] [boot=ID] [nvml=STATUS] [nvlinks=COUNT]";

fn main() -> ExitCode {
    let words: Vec<_> = env::args().skip(1).collect();
    let Some((folder, changes)) = words.split_first() else { return misused() };
    let is_new = !Path::new(folder).exists();
    let rig = Rig::at(folder.as_ref(), GPUS);
    if is_new {
        rig.stack("system", Library::RECENT);
    }
    rig.edit(|script| {
        script.faults.clear();
        script.nvml_init = None;
        script.gpus.iter_mut().for_each(|gpu| gpu.processes.clear());
    });
    if changes.iter().any(|change| apply(&rig, change).is_none()) {
        return misused();
    }
    for (name, value) in rig.env() {
        println!("{}={}", name.display(), value.display());
    }
    ExitCode::SUCCESS
}

fn apply(rig: &Rig, change: &str) -> Option<()> {
    let (key, value) = change.split_once('=')?;
    let gpu = value.parse::<usize>().ok();
    match key {
        "sick" => rig.inject(ErraticValue.on("*").gpu(gpu?)),
        "hung" => rig.inject(Hang.on("*").gpu(gpu?)),
        "busy" => {
            gpu.map(|at| rig.edit(|script| script.gpus[at].run(4242, 1 << 30, Listing::Compute)))?
        }
        "xid" => rig.tree.log(&format!("NVRM: Xid (PCI:0000:18:00): {value}, pid=1, pretended")),
        "defect" => rig.inject(WrongValue.on(value)),
        "slower" => rig.inject(Slower(value.parse().ok()?).on("*")),
        "driver" => {
            rig.tree.load_driver(value);
            rig.edit(|script| script.driver = value.into());
            rig.install_nvml(value);
            Rig::install(&rig.libraries(), "libcuda.so.1", &format!("libcuda.so.{value}"));
        }
        "nvml" => {
            let failure = Failure::Status(value.parse().ok()?);
            rig.edit(|script| script.nvml_init = Some(failure));
        }
        "nvlinks" => {
            let count: u64 = value.parse().ok()?;
            let links = [(Sensor::NvLinks, count), (Sensor::NvLinksUp, count)];
            rig.edit(|script| script.gpus.iter_mut().for_each(|gpu| gpu.sensors.extend(links)));
        }
        "boot" => rig.tree.boot(value),
        _ => return None,
    }
    Some(())
}

fn misused() -> ExitCode {
    eprintln!("{USAGE}");
    ExitCode::from(2)
}
