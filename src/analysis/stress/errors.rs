//! What went wrong outright: wrong results, faults, and the card's own error counters.

use std::collections::BTreeMap;

use super::figures::{by_ends, wrong_values};
use super::finding::{Place, blame};
use super::run::{Ends, Run, ends_of};
use super::{Finding, Verdict, xid};
use crate::model::plan::{self, Target};
use crate::model::{FAULT_GPU_LOST, FAULT_XID, Numbers, SampleColumns, TimelineEvent, units};

pub(super) fn findings(run: &Run) -> Vec<Finding> {
    let mut found = wrong_results(run);
    let mut repeats: BTreeMap<_, Vec<&TimelineEvent>> = BTreeMap::new();
    for fault in &run.faults {
        repeats.entry((fault.device, &fault.name, xid_of(fault))).or_default().push(fault);
    }
    found.extend(repeats.values().filter_map(|faults| fault(run, faults[0], faults.len())));
    for device in &run.gpus {
        found.extend(counters(run, device.index));
    }
    found
}

fn xid_of(fault: &TimelineEvent) -> Option<u64> {
    fault.detail_json()["xid"].as_u64()
}

fn message_of(fault: &TimelineEvent) -> String {
    let detail = fault.detail_json();
    detail["message"].as_str().or(detail["reason"].as_str()).unwrap_or(&fault.name).into()
}

/// Wrong results of one workload in one place.
struct Wrong<'a> {
    workload: &'a str,
    device: Option<u32>,
    ends: Option<Ends>,
    time_ns: i64,
    errors: u64,
    example: Option<String>,
}

fn wrong_results(run: &Run) -> Vec<Finding> {
    let mut all: Vec<Wrong> = Vec::new();
    for ((workload, device), rows) in &run.work {
        for (ends, rows) in by_ends(rows) {
            let Some(first) = rows.iter().find(|row| row.errors > 0) else { continue };
            let errors = wrong_values(rows.iter().copied()).unwrap_or(1);
            all.push(Wrong {
                workload,
                device: *device,
                ends,
                time_ns: first.start_ns,
                errors,
                example: None,
            });
        }
    }
    for fault in run.faults.iter().filter(|fault| &*fault.name == plan::FAULT_WRONG_RESULT) {
        let (workload, device, ends) =
            (fault.workload.as_deref().unwrap_or_default(), fault.device, ends_of(fault));
        match all
            .iter_mut()
            .find(|wrong| (wrong.workload, wrong.device, wrong.ends) == (workload, device, ends))
        {
            Some(wrong) => _ = wrong.example.get_or_insert_with(|| message_of(fault)),
            // The machine died before the row that goes with the fault was written.
            None => all.push(Wrong {
                workload,
                device,
                ends,
                time_ns: fault.start_ns,
                errors: 1,
                example: Some(message_of(fault)),
            }),
        }
    }
    let pair = |wrong: &Wrong| wrong.ends.and_then(|(from, to)| from.zip(to));
    // A GPU that is wrong on its own is the likelier end of a pair, so it counts as one more.
    let alone = |wrong: &Wrong| wrong.device.map(|device| (device, device));
    let bad_pairs: Vec<_> = all.iter().filter_map(|wrong| pair(wrong).or(alone(wrong))).collect();
    let mut groups: BTreeMap<_, Vec<&Wrong>> = BTreeMap::new();
    for wrong in &all {
        let key = match pair(wrong) {
            Some(pair) => (blame(pair, &bad_pairs), None),
            None => (wrong.device.into_iter().collect(), wrong.ends),
        };
        groups.entry((wrong.workload, key)).or_default().push(wrong);
    }
    let mut found = Vec::new();
    for ((workload, (devices, _)), mut group) in groups {
        group.sort_by_key(|wrong| (wrong.example.is_none(), wrong.time_ns));
        let errors = group.iter().fold(0, |sum, wrong| wrong.errors.saturating_add(sum));
        let place = Place { devices, workload: Some(workload), time_ns: Some(group[0].time_ns) };
        let (kind, what) = describe(run, group[0], errors, group.len());
        found.push(run.finding(Verdict::Fail, kind, place, &what));
    }
    found
}

fn describe(run: &Run, first: &Wrong, errors: u64, routes: usize) -> (&'static str, String) {
    let count = |noun| units::count(errors as usize, noun);
    let (kind, what) = match (first.ends, run.target_of(first.workload)) {
        (Some(ends), _) => {
            let others = if routes > 1 {
                format!(" and on {}", units::count(routes - 1, "other route"))
            } else {
                String::new()
            };
            ("transfer_error", format!("{} in copies {}{others}", count("wrong word"), route(ends)))
        }
        (None, Some(Target::Vram | Target::Memory)) => {
            ("memory_error", format!("{} in memory", count("wrong word")))
        }
        (None, _) => ("wrong_result", format!("{} in the product", count("wrong value"))),
    };
    (kind, first.example.iter().fold(what, |what, example| format!("{what}; first, {example}")))
}

pub(super) fn route((from, to): Ends) -> String {
    let name = |end: Option<u32>| end.map_or("the host".into(), |index| format!("GPU {index}"));
    format!("from {} to {}", name(from), name(to))
}

/// What a fault means; `None` for one that is judged elsewhere, or that this version does not know.
fn classify(fault: &TimelineEvent) -> Option<(Verdict, &'static str, String)> {
    let message = message_of(fault);
    Some(match &*fault.name {
        FAULT_GPU_LOST => (Verdict::Fail, "gpu_lost", format!("lost: {message}")),
        FAULT_XID => match xid_of(fault).map(|code| (code, xid::hardware_fault(code))) {
            Some((code, Some(meaning))) => (Verdict::Fail, "xid", format!("Xid {code}, {meaning}")),
            Some((code, None)) => (
                Verdict::PassWithNotes,
                "xid",
                format!("Xid {code}, which alone does not prove a hardware fault"),
            ),
            None => (Verdict::PassWithNotes, "xid", "an Xid that the driver did not name".into()),
        },
        // A host that stalls may only be swapping.
        plan::FAULT_WORKER_HUNG if fault.device.is_none() => {
            (Verdict::Inconclusive, "hung", message)
        }
        plan::FAULT_WORKER_HUNG => (Verdict::Fail, "hung", message),
        plan::FAULT_WORKER_DIED => (Verdict::Fail, "crashed", message),
        plan::FAULT_WORKER_KILLED => (Verdict::Inconclusive, "killed", message),
        plan::FAULT_CUDA_ERROR => (Verdict::Fail, "cuda_error", message),
        plan::FAULT_MAX_TEMP => (Verdict::Fail, "max_temp", message),
        _ => return None,
    })
}

fn fault(run: &Run, first: &TimelineEvent, times: usize) -> Option<Finding> {
    let (severity, kind, what) = classify(first)?;
    // Where one end of a pair was lost, the other is not to blame for their copy.
    let mut devices: Vec<u32> = first.device.into_iter().chain(first.peer_device).collect();
    let failed_alone = |&device: &u32| {
        let mut own = run
            .faults
            .iter()
            .filter(|fault| (fault.device, fault.peer_device) == (Some(device), None));
        own.any(|fault| classify(fault).is_some_and(|(severity, ..)| severity == Verdict::Fail))
    };
    if devices.iter().any(failed_alone) {
        devices.retain(failed_alone);
    }
    let place =
        Place { devices, workload: first.workload.as_deref(), time_ns: Some(first.start_ns) };
    let what = if times > 1 { format!("{what}, {times} times") } else { what };
    Some(run.finding(severity, kind, place, &what))
}

/// The faults that count as errors of a GPU. Heat is not one.
pub(super) fn hardware_faults(run: &Run, device: u32) -> u64 {
    let meanings =
        run.faults.iter().filter(|fault| fault.device == Some(device)).filter_map(classify);
    meanings.filter(|(severity, kind, _)| *severity == Verdict::Fail && *kind != "max_temp").count()
        as u64
}

/// How far a counter rose in the run, and when it began to.
fn rise(run: &Run, device: u32, column: fn(&SampleColumns) -> &Numbers<i64>) -> Option<(u64, i64)> {
    let series = run.changes(device, column)?;
    let first = series.first()?;
    let time_ns = series.points().find(|point| point.value > first)?.time;
    Some((series.points().map(|point| point.value).max()?.abs_diff(first), time_ns))
}

pub(super) fn uncorrectable(run: &Run, device: u32) -> Option<u64> {
    rise(run, device, |samples| &samples.ecc_uncorrected).map(|(errors, _)| errors)
}

fn counters(run: &Run, device: u32) -> Vec<Finding> {
    let mut found = Vec::new();
    let mut add = |severity, kind, time_ns: i64, what: &str| {
        found.push(run.finding(severity, kind, Place::on(device).at(time_ns), what));
    };
    type Counter = fn(&SampleColumns) -> &Numbers<i64>;
    let rises: [(Counter, _, _, _); 4] = [
        (
            |samples| &samples.ecc_uncorrected,
            Verdict::Fail,
            "ecc_uncorrected",
            "uncorrectable ECC error",
        ),
        (
            |samples| &samples.ecc_corrected,
            Verdict::PassWithNotes,
            "ecc_corrected",
            "corrected ECC error",
        ),
        (
            |samples| &samples.remapped_rows_corrected,
            Verdict::PassWithNotes,
            "remapped_rows",
            "newly remapped row",
        ),
        (|samples| &samples.pcie_replays, Verdict::PassWithNotes, "pcie_replays", "PCIe replay"),
    ];
    for (column, severity, kind, noun) in rises {
        if let Some((count, time_ns)) = rise(run, device, column) {
            add(
                severity,
                kind,
                time_ns,
                &format!("{} during the run", units::count(count as usize, noun)),
            );
        }
    }
    let at_start = run
        .changes(device, |samples| &samples.ecc_uncorrected)
        .and_then(|series| series.points().next());
    if let Some(point) = at_start.filter(|point| point.value > 0) {
        let count = units::count(point.value as usize, "uncorrectable ECC error");
        add(
            Verdict::Fail,
            "ecc_uncorrected",
            point.time,
            &format!("{count} before the run, since the driver was loaded"),
        );
    }
    type Flag = fn(&SampleColumns) -> &Numbers<u32>;
    let flags: [(Flag, _, _); 2] = [
        (|samples| &samples.remap_failed, "remap_failed", "a row remap has failed"),
        (
            |samples| &samples.remap_pending,
            "remap_pending",
            "a row remap is pending; reset the GPU and test again",
        ),
    ];
    for (column, kind, what) in flags {
        if let Some(point) = run
            .changes(device, column)
            .and_then(|series| series.points().find(|point| point.value != 0))
        {
            add(Verdict::Fail, kind, point.time, what);
        }
    }
    found
}
