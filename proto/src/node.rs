//! A node's status and history, to and from the wire.

use gpuvitals_model::{
    history::{Event, History, HistoryQuery, Outlier, Point, Silence},
    node::{
        GpuStatus, LoggedEvent, NodeFilter, NodeHistory, NodeStatus, Reason, StackStatus,
        VersionChange,
    },
};

use crate::{Invalid, mirror::Field, v1};

mirror!(NodeStatus as NodeStatus:
    name rack health action reasons runs last_run stalest_test last_heard connected simulated
    versions gpus silenced_until silence_note differences);
mirror!(Reason as Reason: health action gpu message finding);
mirror!(GpuStatus as GpuStatus: uuid index pci_address model health last_tested);
mirror!(NodeHistory as NodeHistory: stacks changes events);
mirror!(StackStatus as StackStatus: name last_run versions);
mirror!(VersionChange as VersionChange: time stack component from to);
mirror!(LoggedEvent as LoggedEvent: time kind code count gpu message);
mirror!(NodeFilter as NodeFilter: nodes health rack runs differ);
mirror!(Silence as Silence: nodes time until note author);
mirror!(HistoryQuery as GetHistoryRequest: nodes case since until);
mirror!(History as History: nodes events points pruned_until simulated);
mirror!(Event as HistoryEvent: time node kind gpu message class);
mirror!(Point as Point: time node gpu gpu_index stack case status seconds throughput peers shared);
mirror!(Outlier as Outlier:
    node gpu index pci_address gpu_model slower_pct cases worst_case worst_pct simulated);
