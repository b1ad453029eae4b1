//! What the sensors say of each GPU on its own, and of the host.

use super::finding::Place;
use super::run::Run;
use super::{Finding, Verdict};
use crate::analysis::series::Series;
use crate::model::{Device, TimeRange, seconds, throttle, units};

const SOFTWARE_THERMAL: i64 = 0x20;
/// How far a card overshoots a temperature target that it is holding.
const TARGET_SLACK_C: f64 = 3.0;
const PRESSURE: f64 = 0.9;

pub(super) fn findings(run: &Run) -> Vec<Finding> {
    let mut found = Vec::new();
    for device in &run.gpus {
        found.extend(throttling(
            run,
            device,
            throttle::THERMAL,
            "thermal_throttle",
            "thermal throttling",
        ));
        found.extend(throttling(
            run,
            device,
            throttle::HARDWARE,
            "hardware_slowdown",
            "hardware slowdown",
        ));
        found.extend(
            [too_hot, lowered_power_limit, narrow_link]
                .into_iter()
                .filter_map(|rule| rule(run, device)),
        );
    }
    if let Some(episodes) = memory_pressure(run, TimeRange::ALL)
        && let Some(first) = episodes.first()
    {
        let length = units::duration(
            episodes.iter().map(|episode| episode.len()).fold(0, i64::saturating_add),
        );
        let what = format!("over 90% of the host's memory was in use for {length}");
        found.push(run.finding(
            Verdict::PassWithNotes,
            "memory_pressure",
            Place::default().at(first.end),
            &what,
        ));
    }
    found
}

fn throttling(
    run: &Run,
    device: &Device,
    bits: i64,
    kind: &'static str,
    words: &str,
) -> Option<Finding> {
    let samples = run.samples(device.index).filter(|samples| samples.ever(bits))?;
    let masks = samples.reasons;
    let set = |mask: i64| mask & bits != 0;
    let began_ns = masks.points().find(|point| set(point.value))?.time;
    let place = Place::on(device.index).at(began_ns);
    let hottest = samples.temp.max();
    let heat = hottest.map_or(String::new(), |temp| format!(", at up to {temp} °C"));
    if bits == throttle::THERMAL
        && let Some(target) = target_held(device, &masks, hottest)
    {
        let what = format!(
            "it lowered its clocks to hold its temperature target of {target} °C, as desktop cards do"
        );
        return Some(run.finding(Verdict::PassWithNotes, "temperature_target", place, &what));
    }
    let shares = run.steady_gpu_phases().filter_map(|(workload, range)| {
        let steady = masks.within(range);
        let share = 100.0 * steady.seconds_where(set)? / steady.seconds_where(|_| true)?;
        // In a short phase one reading is a large share, and proves little.
        let mut times = steady.points().filter(|point| set(point.value)).map(|point| point.time);
        let first_ns = times.next()?;
        (times.next().is_some() || share > 50.0).then_some((share, workload, first_ns))
    });
    let limit = run.limits.max_throttle_pct();
    Some(
        match shares
            .filter(|&(share, ..)| share > limit)
            .reduce(|a, b| if b.0.round() > a.0.round() { b } else { a })
        {
            Some((share, workload, time_ns)) => {
                let what = format!(
                    "{words} for {share:.0}% of the steady phase{heat}; the limit is {limit}%"
                );
                run.finding(Verdict::Fail, kind, place.at(time_ns).during(workload), &what)
            }
            None => {
                let length = units::duration_s(masks.seconds_where(set)?);
                run.finding(
                    Verdict::PassWithNotes,
                    "brief_throttle",
                    place,
                    &format!("{words} for {length} in all{heat}"),
                )
            }
        },
    )
}

/// The target of a desktop card that stayed at it, by software alone.
fn target_held(device: &Device, masks: &Series<i64>, hottest: Option<f64>) -> Option<f64> {
    let for_servers = matches!(device.brand.as_deref(), Some("tesla" | "nvidia" | "grid"));
    let by_software =
        masks.points().all(|point| point.value & throttle::THERMAL & !SOFTWARE_THERMAL == 0);
    let target = device.target_temp_c?;
    (!for_servers && by_software && hottest? <= target + TARGET_SLACK_C).then_some(target)
}

/// For a limit that the supervisor did not have, or a peak that it did not see.
fn too_hot(run: &Run, device: &Device) -> Option<Finding> {
    let stopped = |fault: &crate::model::TimelineEvent| {
        &*fault.name == crate::model::plan::FAULT_MAX_TEMP && fault.device == Some(device.index)
    };
    let limit = run.limits.max_temp_c(device).filter(|_| !run.faults.iter().any(stopped))?;
    let temps = run.samples(device.index)?.temp;
    let place = Place::on(device.index).at(temps.points().find(|point| point.value > limit)?.time);
    let what = format!("reached {} °C, over the limit of {limit} °C", temps.max()?);
    Some(run.finding(Verdict::Fail, "max_temp", place, &what))
}

fn lowered_power_limit(run: &Run, device: &Device) -> Option<Finding> {
    let default = device.default_power_limit_w?;
    let sampled = run
        .changes(device.index, |samples| &samples.power_limit_w)
        .into_iter()
        .flat_map(|limits| limits.points());
    let mut limits = device
        .power_limit_w
        .map(|watts| (0, watts))
        .into_iter()
        .chain(sampled.map(|point| (point.time, point.value)));
    let (time_ns, watts) = limits.find(|&(_, watts)| watts < default - 0.5)?;
    let what = format!("its power limit is {watts:.0} W, below the default of {default:.0} W");
    Some(run.finding(
        Verdict::PassWithNotes,
        "power_limit",
        Place::on(device.index).at(time_ns),
        &what,
    ))
}

fn narrow_link(run: &Run, device: &Device) -> Option<Finding> {
    let widest = run
        .link(device.index, |link| &link.pcie_width)?
        .points()
        .min_by_key(|point| -point.value)?;
    let (what, time_ns) =
        if let Some(most) = device.max_pcie_width.filter(|&most| widest.value < most) {
            (format!("its PCIe link has {} of {most} lanes", widest.value), widest.time)
        } else {
            // An idle link drops to a slow generation, so it must have been read under load.
            let generations = run.link(device.index, |link| &link.pcie_gen)?;
            let loaded = run.steady_gpu_phases().any(|(workload, range)| {
                workload.starts_with("gpu") && generations.within(range).first().is_some()
            });
            let fastest = generations.points().min_by_key(|point| -point.value)?;
            let most = device.max_pcie_gen.filter(|&most| loaded && fastest.value < most)?;
            (format!("its PCIe link reached generation {} of {most}", fastest.value), fastest.time)
        };
    Some(run.finding(
        Verdict::PassWithNotes,
        "narrow_pcie",
        Place::on(device.index).at(time_ns),
        &what,
    ))
}

/// Whether, at the end of the steady phase that left it hottest, the GPU was warming by a degree a
/// minute or more. Sensors give whole degrees, so it also takes half a degree between two means.
pub(super) fn temperature_rising(run: &Run, device: u32) -> Option<bool> {
    let temps = run.samples(device)?.temp;
    let long_enough = run
        .steady_gpu_phases()
        .map(|(_, range)| range)
        .filter(|range| range.len() >= 1_000_000_000);
    let ends = long_enough.filter_map(|range| Some((temps.within(range).last()?, range)));
    let (_, range) = ends.reduce(|a, b| if b.0 > a.0 { b } else { a })?;
    let window = (range.len() / 4).min(60_000_000_000);
    let mean = |back: i64| {
        temps
            .within(TimeRange::new(range.end - (back + 1) * window, range.end - back * window))
            .mean()
    };
    let rise = mean(0)? - mean(1)?;
    Some(rise >= (seconds(window) / 60.0).max(0.5))
}

pub(super) fn host_memory_mib(run: &Run) -> Option<f64> {
    run.meta.host.memory_total_mib.or_else(|| run.host.memory_total.max())
}

/// The episodes in which the host's memory, or else the cgroup's, was nearly used up.
pub(super) fn memory_pressure(run: &Run, range: TimeRange) -> Option<Vec<TimeRange>> {
    let host = run.host;
    let over = |series: Series<'_, f64>, limit: Option<f64>| {
        let (series, limit) = (series.within(range), limit?);
        series.first().map(|_| series.episodes(|used: f64| used > PRESSURE * limit))
    };
    let of_cgroup = over(host.job_memory, run.meta.host.memory_limit_mib);
    of_cgroup
        .filter(|episodes| !episodes.is_empty())
        .or_else(|| over(host.memory_used, host_memory_mib(run)))
}
