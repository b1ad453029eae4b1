//! The figures: of the whole run, of each workload on each GPU, and of each link.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::metrics::degradation_pct;
use super::run::{Ends, Row, Run, rate};
use super::{GpuVerdict, Limits, Link, StressMetrics, Verdict, WorkloadMetrics, errors, health};
use crate::analysis::series::Series;
use crate::model::plan::{self, Assignment, Target};
use crate::model::{Columns, Device, GpuSample, HostSample, TimeRange, seconds, throttle};

const BLOCKS: i64 = 10;
/// 10⁹ bytes a second on one lane, after line coding, by PCIe generation from 1.
const LANE_GB_S: [f64; 6] = [0.25, 0.5, 0.985, 1.969, 3.938, 7.563];

/// The peaks and counts that samples give, over `range`.
fn sampled(run: &Run, gpus: &[&Device], range: TimeRange) -> StressMetrics {
    let mut metrics = StressMetrics::default();
    // The last sample of a run lies on its end.
    let closed = TimeRange::new(range.start, range.end.saturating_add(1));
    let taken = |times: &[i64]| {
        let before = |edge| times.partition_point(|&time| time < edge) as u64;
        before(closed.end).saturating_sub(before(closed.start))
    };
    let peak = |series: Series<'_, f64>| series.within(closed).max();
    let mut gpu_samples = 0;
    for device in gpus {
        let Some(samples) = run.samples(device.index) else { continue };
        let peaks = GpuSample {
            utilization_pct: peak(samples.utilization),
            temp_c: peak(samples.temp),
            power_w: peak(samples.power),
            pcie_rx_gb_s: run.link(device.index, |link| &link.pcie_rx_gb_s).and_then(peak),
            pcie_tx_gb_s: run.link(device.index, |link| &link.pcie_tx_gb_s).and_then(peak),
            ..GpuSample::default()
        };
        metrics.update_peaks(&[peaks], None);
        gpu_samples += taken(samples.columns.times());
        let masks = samples.reasons.within(closed);
        for (bits, count) in [
            (throttle::THERMAL, &mut metrics.thermal_throttle_count),
            (throttle::POWER, &mut metrics.power_throttle_count),
        ] {
            if masks.first().is_some() && device.reports_throttle(bits) {
                let episodes = samples.ever(bits).then(|| masks.episodes(|mask| mask & bits != 0));
                *count.get_or_insert(0) += episodes.map_or(0, |all| all.len() as u64);
            }
        }
    }
    let host = run.host;
    let peaks = HostSample {
        cpu_pct: peak(host.cpu),
        memory_used_mib: peak(host.memory_used),
        memory_total_mib: health::host_memory_mib(run),
        ..HostSample::default()
    };
    metrics.update_peaks(&[], Some(&peaks));
    metrics.memory_pressure_events =
        health::memory_pressure(run, closed).map(|episodes| episodes.len() as u64);
    metrics.sample_count = if gpus.is_empty() { taken(host.times) } else { gpu_samples };
    metrics.duration_actual_s = seconds(range.len());
    metrics
}

/// The count that a workload's wrong results go to.
fn errors_of(metrics: &mut StressMetrics, target: Target) -> &mut Option<u64> {
    match target {
        Target::Vram | Target::Memory => &mut metrics.memory_errors,
        Target::Pcie | Target::P2p => &mut metrics.transfer_errors,
        Target::Cpu => &mut metrics.cpu_errors,
        _ => &mut metrics.gpu_errors,
    }
}

fn add(count: &mut Option<u64>, more: Option<u64>) {
    *count = count.iter().copied().chain(more).reduce(u64::saturating_add);
}

/// `None` where nothing was checked.
pub(super) fn wrong_values<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Option<u64> {
    rows.into_iter()
        .filter(|row| row.verified.is_some())
        .map(|row| row.errors)
        .reduce(u64::saturating_add)
}

pub(super) fn workloads(run: &Run) -> Vec<WorkloadMetrics> {
    let mut all = Vec::new();
    for assignment in run.plan.setup.assignments.iter().filter(|each| each.skipped.is_none()) {
        if assignment.workload.target == Target::P2p {
            let senders: BTreeSet<u32> =
                run.plan.setup.pairs.iter().map(|pair| pair.from).collect();
            all.extend(senders.into_iter().map(|device| (assignment, Some(device))));
        } else {
            all.push((assignment, assignment.device));
        }
    }
    all.into_par_iter().map(|(assignment, device)| workload(run, assignment, device)).collect()
}

fn workload(run: &Run, assignment: &Assignment, device: Option<u32>) -> WorkloadMetrics {
    let (name, target) = (assignment.workload.to_string(), assignment.workload.target);
    let phases = run.phases.iter().filter(|phase| phase.workload.as_deref() == Some(&name));
    let range = phases.map(|phase| phase.range).reduce(TimeRange::hull);
    let gpu = device.and_then(|index| run.gpu(index));
    let mut figures = range.map(|range| sampled(run, gpu.as_slice(), range)).unwrap_or_default();

    let (rows, steady) = (run.rows(&name, device), run.rows_in(&name, device, plan::STEADY));
    let (baseline, sustained) = (rate(run.rows_in(&name, device, plan::BASELINE)), rate(steady));
    let multiplies = matches!(target, Target::Gpu | Target::Pulse | Target::Cpu);
    if multiplies {
        (figures.baseline_flops, figures.achieved_flops) = (baseline, sustained);
    }
    figures.performance_degradation_pct =
        baseline.zip(sustained).and_then(|(from, to)| degradation_pct(from, to));
    *errors_of(&mut figures, target) = wrong_values(rows);
    if target == Target::Pcie {
        let fastest = by_ends(steady)
            .into_values()
            .filter_map(median_rate)
            .reduce(f64::max)
            .map(|rate| rate / 1e9);
        figures.peak_pcie_bandwidth_gbps = fastest.or(figures.peak_pcie_bandwidth_gbps);
    }
    WorkloadMetrics {
        target,
        device,
        uuid: gpu.and_then(|gpu| gpu.uuid.clone()),
        unit: if multiplies { "FLOP/s" } else { "B/s" },
        baseline,
        sustained,
        blocks: blocks(steady),
        verified_operations: rows
            .iter()
            .filter(|row| row.verified == Some(true))
            .fold(0, |sum, row| row.count.saturating_add(sum)),
        shape: assignment.shape.clone(),
        figures,
        sm_count: assignment.sm_count,
        workload: name,
    }
}

fn blocks(rows: &[Row]) -> Vec<f64> {
    let (Some(first), Some(last)) = (rows.first(), rows.last()) else { return Vec::new() };
    let length = last.start_ns.saturating_sub(first.start_ns) / BLOCKS + 1;
    let block = |row: &Row| row.start_ns.saturating_sub(first.start_ns) / length;
    rows.chunk_by(|a, b| block(a) == block(b)).filter_map(rate).collect()
}

pub(super) fn by_ends(rows: &[Row]) -> BTreeMap<Option<Ends>, Vec<&Row>> {
    let mut groups: BTreeMap<_, Vec<&Row>> = BTreeMap::new();
    rows.iter().for_each(|row| groups.entry(row.ends).or_default().push(row));
    groups
}

/// A link gets few copies in a short run, and one that the host started late must not condemn it.
fn median_rate(rows: Vec<&Row>) -> Option<f64> {
    quantile(rows.into_iter().filter_map(|row| rate([row])), 0.5)
}

/// The value that `share` of the others lie below; the higher where it falls between two.
pub(super) fn quantile(values: impl Iterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get((values.len() as f64 * share) as usize).copied()
}

pub(super) fn links(run: &Run) -> Vec<Link> {
    let mut links = Vec::new();
    for (workload, device) in run.work.keys() {
        for (ends, rows) in by_ends(run.rows_in(workload, *device, plan::STEADY)) {
            let (Some((from, to)), Some(rate)) = (ends, median_rate(rows)) else { continue };
            let (connection, expected_gb_s) = match from.zip(to) {
                Some(pair) => (pair_connection(run, pair), None),
                None => pcie_connection(device.and_then(|index| run.gpu(index))),
            };
            links.push(Link { from, to, connection, gb_s: rate / 1e9, expected_gb_s });
        }
    }
    links
}

fn pair_connection(run: &Run, ends: (u32, u32)) -> String {
    let pair = run.plan.setup.pairs.iter().find(|pair| (pair.from, pair.to) == ends);
    let topology = pair.and_then(|pair| pair.topology.as_deref()).unwrap_or("an unknown path");
    if pair.is_some_and(|pair| !pair.direct) {
        format!("{topology} through the host")
    } else {
        topology.into()
    }
}

fn pcie_connection(device: Option<&Device>) -> (String, Option<f64>) {
    let Some((generation, width)) =
        device.and_then(|device| device.max_pcie_gen.zip(device.max_pcie_width))
    else {
        return ("PCIe".into(), None);
    };
    let lane = (1..).zip(LANE_GB_S).find(|&(each, _)| each == generation);
    (format!("PCIe {generation} x{width}"), lane.map(|(_, gb_s)| gb_s * width as f64))
}

pub(super) fn overall(run: &Run, workloads: &[WorkloadMetrics]) -> StressMetrics {
    let mut metrics = sampled(run, &run.gpus, run.extent);
    for entry in workloads {
        add(
            errors_of(&mut metrics, entry.target),
            wrong_values(run.rows(&entry.workload, entry.device)),
        );
        let peaks = [metrics.peak_pcie_bandwidth_gbps, entry.figures.peak_pcie_bandwidth_gbps];
        metrics.peak_pcie_bandwidth_gbps = peaks.into_iter().flatten().reduce(f64::max);
    }
    for device in &run.gpus {
        add(
            &mut metrics.gpu_errors,
            Some(errors::hardware_faults(run, device.index)).filter(|&faults| faults > 0),
        );
        add(
            &mut metrics.memory_errors,
            errors::uncorrectable(run, device.index).filter(|&errors| errors > 0),
        );
    }
    let first_of =
        |target| workloads.iter().find(|entry| entry.target == target && entry.sustained.is_some());
    if let Some(lead) = [Target::Gpu, Target::Pulse, Target::Cpu].into_iter().find_map(first_of) {
        // A GPU that dropped out before the steady phase is in neither sum.
        let entries = workloads
            .iter()
            .filter(|entry| entry.workload == lead.workload && entry.sustained.is_some());
        let achieved = entries.clone().filter_map(|entry| entry.sustained).sum();
        metrics.achieved_flops = Some(achieved);
        if let Some(baseline) = entries.map(|entry| entry.baseline).sum() {
            metrics.calculate_degradation(baseline, achieved);
        }
    }
    metrics
}

pub(super) fn gpu_verdict(
    run: &Run,
    device: &Device,
    (verdict, reasons): (Verdict, Vec<String>),
) -> GpuVerdict {
    let index = device.index;
    let rows = run.work.iter().filter(|((_, on), _)| *on == Some(index)).flat_map(|(_, rows)| rows);
    let errors = [
        wrong_values(rows),
        Some(errors::hardware_faults(run, index)),
        errors::uncorrectable(run, index),
    ];
    let worked = run.work.keys().any(|(_, on)| *on == Some(index));
    GpuVerdict {
        device: index,
        name: device.name.clone(),
        uuid: device.uuid.clone(),
        bus_id: device.bus_id.clone(),
        verdict: if worked { verdict } else { verdict.max(Verdict::Inconclusive) },
        reasons,
        peak_temperature_c: run.samples(index).and_then(|samples| samples.temp.max()),
        peak_power_watts: run.samples(index).and_then(|samples| samples.power.max()),
        errors: errors.into_iter().flatten().fold(0, u64::saturating_add),
        temperature_rising: health::temperature_rising(run, index),
    }
}

/// With the defaults filled in.
pub(super) fn limits_in_force(limits: &Limits) -> Limits {
    Limits {
        max_throttle_pct: Some(limits.max_throttle_pct()),
        max_slower_pct: Some(limits.max_slower_pct()),
        min_link_pct: Some(limits.min_link_pct()),
        max_degradation_pct: Some(limits.max_degradation_pct()),
        max_busy_pct: Some(limits.max_busy_pct()),
        ..limits.clone()
    }
}
