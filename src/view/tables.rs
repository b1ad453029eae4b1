//! The tables of an analysis.

use console::style;

use super::text::{UNKNOWN, clean, figure, table, wrapped};
use crate::analysis::kernel_name::readable;
use crate::analysis::periods::Usage;
use crate::analysis::stat::Stat;
use crate::analysis::timeline::Timeline;
use crate::analysis::{Analysis, DeviceAnalysis};
use crate::model::{TimeRange, units};

const TOP_KERNELS: usize = 8;
const TOP_ROWS: usize = 5;
const SHOWN_STEPS: usize = 10;

fn section(title: &str, header: &[&str], rows: Vec<Vec<String>>) -> Option<String> {
    (!rows.is_empty()).then(|| format!("{}\n{}", style(title).bold(), table("  ", header, &rows)))
}

/// The timelines of a job. A stress run's are its own load, which the verdict describes.
fn timelines(analysis: &Analysis) -> impl Iterator<Item = (u32, &Timeline)> {
    let devices = analysis.devices.iter().filter(|_| analysis.stress.is_none());
    devices.filter_map(|device| Some((device.index, device.timeline.as_ref()?)))
}

fn share(ns: i64, whole: i64) -> String {
    figure((whole > 0).then(|| ns as f64 / whole as f64 * 100.0), 0, "%")
}

pub(super) fn time_split(analysis: &Analysis) -> Option<String> {
    let row = |(index, timeline): (u32, &Timeline)| {
        let parts =
            [timeline.compute_ns, timeline.exposed_comm_ns, timeline.copy_ns, timeline.idle_ns];
        let parts =
            parts.map(|ns| format!("{} {:>4}", units::duration(ns), share(ns, timeline.span_ns)));
        [index.to_string(), units::duration(timeline.span_ns)].into_iter().chain(parts).collect()
    };
    let header = [">GPU", ">span", ">compute", ">exposed comm", ">copies", ">idle"];
    section("Where the GPU time went", &header, timelines(analysis).map(row).collect())
}

pub(super) fn readings(analysis: &Analysis) -> Option<String> {
    let pair = |stat: Option<Stat>, other: fn(Stat) -> f64, unit: &str| {
        stat.map_or(UNKNOWN.into(), |stat| format!("{:.0}/{:.0}{unit}", stat.mean, other(stat)))
    };
    let row = |device: &DeviceAnalysis| {
        let samples = device.samples.as_ref()?;
        let kinds = [
            ("heat", samples.thermal_throttle_s),
            ("power", samples.power_throttle_s),
            ("hardware", samples.hw_slowdown_s),
        ];
        let throttled = kinds.iter().filter_map(|&(kind, seconds)| {
            Some(format!("{kind} {}", units::duration_s(seconds.filter(|&seconds| seconds > 0.0)?)))
        });
        // "Never" must not speak for a kind that was not recorded.
        let known = kinds.iter().filter(|(_, seconds)| seconds.is_some()).map(|&(kind, _)| kind);
        let quiet = match known.collect::<Vec<_>>()[..] {
            [] => UNKNOWN.into(),
            [_, _, _] => "never".into(),
            ref some => format!("not by {}", some.join(" or ")),
        };
        Some(vec![
            device.index.to_string(),
            figure(samples.utilization_pct.map(|stat| stat.mean), 0, "%"),
            figure(samples.sm_activity_pct.map(|stat| stat.mean), 0, "%"),
            pair(samples.temp_c, |stat| stat.max, " °C"),
            pair(samples.power_w, |stat| stat.max, " W"),
            pair(samples.clock_mhz, |stat| stat.max, " MHz"),
            samples.vram_used_mib.map_or(UNKNOWN.into(), |stat| units::mebibytes(stat.max)),
            samples.energy_j.map_or(UNKNOWN.into(), |joules| units::si(joules, "J")),
            throttled.reduce(|a, b| format!("{a}, {b}")).unwrap_or(quiet),
        ])
    };
    let header = [
        ">GPU",
        ">util",
        ">SMs",
        ">temp",
        ">power",
        ">clock",
        ">peak VRAM",
        ">energy",
        "throttled",
    ];
    let gpus =
        section("Readings (mean/max)", &header, analysis.devices.iter().filter_map(row).collect());
    let host = analysis.host.as_ref().map(|host| {
        let peak =
            |stat: Option<Stat>| stat.map_or(UNKNOWN.into(), |stat| units::mebibytes(stat.max));
        let job = host.job_memory_mib.map(|stat| format!(", the job's {}", peak(Some(stat))));
        let (cpu, memory) = (pair(host.cpu_pct, |stat| stat.max, "%"), peak(host.memory_used_mib));
        format!(
            "{} CPU {cpu} (mean/max), peak memory {memory}{}\n",
            style("Host").bold(),
            job.unwrap_or_default()
        )
    });
    gpus.into_iter().chain(host).reduce(|gpus, host| gpus + &host)
}

pub(super) fn details(analysis: &Analysis) -> Vec<String> {
    let sections = [steps, kernels, idle, launches_and_copies, ranges, phases, windows, operations];
    sections.into_iter().filter_map(|section| section(analysis)).collect()
}

fn kernels(analysis: &Analysis) -> Option<String> {
    let mut all: Vec<_> = timelines(analysis)
        .flat_map(|(index, timeline)| {
            timeline.top_kernels.iter().map(move |k| (index, timeline.span_ns, k))
        })
        .collect();
    all.sort_by_key(|(.., kernel)| std::cmp::Reverse(kernel.total_ns));
    let throttled = all.iter().any(|(.., kernel)| kernel.throttled_ns.is_some_and(|ns| ns > 0));
    let rows = all.iter().take(TOP_KERNELS).map(|&(index, span, kernel)| {
        let mut row =
            vec![index.to_string(), units::duration(kernel.total_ns), share(kernel.total_ns, span)];
        row.extend([
            kernel.calls.to_string(),
            units::duration(kernel.median_ns),
            units::duration(kernel.p95_ns),
        ]);
        row.extend(throttled.then(|| kernel.throttled_ns.map_or(UNKNOWN.into(), units::duration)));
        row.push(console::truncate_str(&clean(&readable(&kernel.name)), 56, "…").into());
        row
    });
    let mut header = vec![">GPU", ">total", ">span", ">calls", ">median", ">p95"];
    header.extend(throttled.then_some(">throttled").into_iter().chain(["name"]));
    section("Top kernels", &header, rows.collect())
}

fn idle(analysis: &Analysis) -> Option<String> {
    let mut all: Vec<_> = timelines(analysis)
        .flat_map(|(index, timeline)| {
            timeline.idle_causes.iter().map(move |i| (index, timeline, i))
        })
        .filter(|(_, timeline, idle)| idle.idle_ns >= timeline.span_ns / 100)
        .collect();
    all.sort_by_key(|(.., idle)| std::cmp::Reverse(idle.idle_ns));
    let rows = all.iter().take(TOP_ROWS).map(|&(index, timeline, idle)| {
        let name =
            console::truncate_str(&clean(idle.name.as_deref().unwrap_or("")), 56, "…").into();
        let (time, part) = (units::duration(idle.idle_ns), share(idle.idle_ns, timeline.idle_ns));
        vec![index.to_string(), time, part, idle.cause.words().into(), name]
    });
    section(
        "Idle time, by what the launching thread was doing",
        &[">GPU", ">time", ">idle", "cause", "in"],
        rows.collect(),
    )
}

fn launches_and_copies(analysis: &Analysis) -> Option<String> {
    let line = |(index, timeline): (u32, &Timeline)| {
        let delay = timeline.launch_delay.map(|delay| {
            format!(
                "launch delay {} (p95 {})",
                units::duration(delay.median_ns),
                units::duration(delay.p95_ns)
            )
        });
        let copies = timeline.copies.iter().filter_map(|(direction, copies)| {
            let (size, rate) =
                (units::si(copies.bytes? as f64, "B"), units::si(copies.gb_s? * 1e9, "B/s"));
            Some(format!("{} {size} at {rate}", clean(direction)))
        });
        let text = delay.into_iter().chain(copies).reduce(|a, b| format!("{a}; {b}"))?;
        Some(wrapped(&format!("  GPU {index}: "), &text))
    };
    let lines: String = timelines(analysis).filter_map(line).collect();
    (!lines.is_empty()).then(|| format!("{}\n{lines}", style("Launches and copies").bold()))
}

/// A row per period, with a column of utilization per GPU.
fn periods<'a>(
    title: &str,
    first: &str,
    periods: impl Iterator<Item = (String, TimeRange, &'a [Usage])>,
) -> Option<String> {
    let periods: Vec<_> = periods.collect();
    let gpus: std::collections::BTreeSet<u32> =
        periods.iter().flat_map(|(.., usages)| usages.iter().map(|usage| usage.device)).collect();
    let energy =
        |usages: &[Usage]| usages.iter().filter_map(|usage| usage.energy_j).reduce(|a, b| a + b);
    let has_energy = periods.iter().any(|(.., usages)| energy(usages).is_some());
    let rows = periods.into_iter().map(|(name, range, usages)| {
        let mut row = vec![name, units::moment(range.start), units::duration(range.len())];
        row.extend(gpus.iter().map(|&gpu| {
            figure(
                usages
                    .iter()
                    .find(|usage| usage.device == gpu)
                    .and_then(|usage| usage.utilization_pct),
                0,
                "%",
            )
        }));
        row.extend(
            has_energy
                .then(|| energy(usages).map_or(UNKNOWN.into(), |joules| units::si(joules, "J"))),
        );
        row
    });
    let rows = rows.collect();
    let titles: Vec<String> = gpus.iter().map(|gpu| format!(">GPU {gpu}")).collect();
    let header = [first, ">from", ">length"].into_iter().chain(titles.iter().map(String::as_str));
    section(title, &header.chain(has_energy.then_some(">energy")).collect::<Vec<_>>(), rows)
}

fn steps(analysis: &Analysis) -> Option<String> {
    let steps = analysis.steps.as_ref()?;
    let energy = steps.energy_j.map(|joules| format!(", {} each", units::si(joules, "J")));
    let shown = if steps.count > SHOWN_STEPS {
        format!("; the first {SHOWN_STEPS}")
    } else {
        String::new()
    };
    let (median, p95) = (units::duration(steps.median_ns), units::duration(steps.p95_ns));
    let title = format!(
        "Steps: {} × {}, median {median}, p95 {p95}{}{shown}",
        steps.count,
        clean(&steps.name),
        energy.unwrap_or_default()
    );
    let list = steps.list.iter().take(SHOWN_STEPS).zip(1..);
    periods(&title, ">step", list.map(|(step, n)| (format!("{n}"), step.range, &step.devices[..])))
}

fn windows(analysis: &Analysis) -> Option<String> {
    let list = analysis.windows.as_ref()?.iter().zip(1..);
    periods(
        "Utilization per window",
        ">window",
        list.map(|(w, n)| (format!("{n}"), w.range, &w.devices[..])),
    )
}

/// Phases of one name that several GPUs went through together share a row.
fn phases(analysis: &Analysis) -> Option<String> {
    let mut rows: Vec<(String, TimeRange, Vec<Usage>)> = Vec::new();
    for entry in analysis.phases.as_ref()? {
        let phase = &entry.phase;
        let name = phase
            .workload
            .as_ref()
            .map_or(phase.name.to_string(), |load| format!("{load} {}", phase.name));
        let name = clean(&name).into_owned();
        let shared = |row: &&mut (String, TimeRange, Vec<Usage>)| {
            row.0 == name
                && phase.device.is_some_and(|own| row.2.iter().all(|usage| usage.device != own))
        };
        match rows.iter_mut().rfind(shared) {
            Some(row) => row.2.extend(entry.devices.iter().cloned()),
            None => rows.push((name, phase.range, entry.devices.clone())),
        }
    }
    periods(
        "Phases",
        "phase",
        rows.iter().map(|(name, range, usages)| (name.clone(), *range, &usages[..])),
    )
}

/// Ranges are shown for their energy; without it they add little to the steps.
fn ranges(analysis: &Analysis) -> Option<String> {
    let rows = analysis.ranges.as_ref()?.iter().take(TOP_ROWS).filter_map(|range| {
        let (energy, name) = (units::si(range.energy_j?, "J"), clean(&range.name).into());
        Some(vec![units::duration(range.total_ns), range.calls.to_string(), energy, name])
    });
    section("Ranges", &[">total", ">calls", ">energy", "name"], rows.collect())
}

/// Shown where there is no kernel table: for stress runs, and for traces of the CPU alone.
fn operations(analysis: &Analysis) -> Option<String> {
    let operations =
        analysis.operations.as_ref().filter(|_| timelines(analysis).next().is_none())?;
    let rows = operations.iter().take(TOP_KERNELS).map(|operation| {
        vec![
            operation.device.map_or("host".into(), |device| format!("GPU {device}")),
            units::duration(operation.execution_time_ns),
            operation.calls.to_string(),
            figure(operation.memory_bandwidth_gb_s, 1, " GB/s"),
            figure(operation.vector_utilization, 0, "%"),
            figure(operation.ipc, 2, ""),
            console::truncate_str(&clean(&operation.name), 48, "…").into(),
        ]
    });
    let header = ["on", ">total", ">calls", ">bandwidth", ">of peak", ">IPC", "name"];
    section("Operations", &header, rows.collect())
}
