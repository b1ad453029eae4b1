//! Speed: each GPU and link against its peers, against its own baseline, and against a floor.

use std::collections::BTreeMap;

use super::errors::route;
use super::figures::quantile;
use super::finding::{Place, blame};
use super::run::Run;
use super::{Finding, Link, Verdict, WorkloadMetrics};
use crate::model::plan::{self, Target};
use crate::model::{Device, units};

pub(super) fn findings(run: &Run, workloads: &[WorkloadMetrics], links: &[Link]) -> Vec<Finding> {
    // A GPU that another job was using is slow through no fault of its own.
    let busy: Vec<u32> = run
        .gpus
        .iter()
        .map(|gpu| gpu.index)
        .filter(|&gpu| run.busy_before(gpu).is_some())
        .collect();
    let free = |device: Option<u32>| device.is_none_or(|device| !busy.contains(&device));
    let workloads: Vec<&WorkloadMetrics> =
        workloads.iter().filter(|entry| free(entry.device)).collect();
    let first_product =
        workloads.iter().find(|entry| entry.target == Target::Gpu).map(|entry| &entry.workload);

    let mut found: Vec<Finding> =
        run.gpus.iter().filter_map(|device| nvlinks_down(run, device)).collect();
    for entry in &workloads {
        if Some(&entry.workload) == first_product {
            found.extend(under_floor(run, entry));
        }
        // Loads that share a GPU get whatever share its scheduler gives them.
        if !run.plan.together || !shares_the_gpu(run) {
            found.extend(slower_than_peers(run, entry, &workloads));
            found.extend(degraded(run, entry));
        }
    }
    if !run.plan.together {
        found.extend(slow_links(
            run,
            &links.iter().filter(|link| free(link.from) && free(link.to)).collect::<Vec<_>>(),
        ));
    }
    found
}

/// Whether the plan has several workloads for the GPUs.
pub(super) fn shares_the_gpu(run: &Run) -> bool {
    let assigned = run
        .plan
        .setup
        .assignments
        .iter()
        .filter(|each| each.skipped.is_none())
        .map(|each| each.workload);
    let mut on_gpus =
        assigned.filter(|workload| workload.target.uses_gpus() && workload.target != Target::Pulse);
    on_gpus.next().is_some_and(|first| on_gpus.any(|other| other != first))
}

fn model(run: &Run, device: Option<u32>) -> Option<String> {
    run.gpu(device?)?.name.clone()
}

fn in_steady<'a>(run: &Run, workload: &'a str, devices: Vec<u32>) -> Place<'a> {
    let time_ns = run.phase(Some(workload), plan::STEADY).map(|range| range.start);
    Place { devices, workload: Some(workload), time_ns }
}

fn under_floor(run: &Run, entry: &WorkloadMetrics) -> Option<Finding> {
    let floor = run.limits.min_tflops? * 1e12;
    let rate = entry.sustained.filter(|&rate| rate < floor)?;
    let what = format!(
        "{}, under the required {}",
        units::si(rate, entry.unit),
        units::si(floor, entry.unit)
    );
    Some(run.finding(
        Verdict::Fail,
        "too_slow",
        in_steady(run, &entry.workload, vec![entry.device?]),
        &what,
    ))
}

fn slower_than_peers(
    run: &Run,
    entry: &WorkloadMetrics,
    all: &[&WorkloadMetrics],
) -> Option<Finding> {
    let (device, rate) = (entry.device?, entry.sustained?);
    let likeness = |each: &WorkloadMetrics| {
        (
            each.workload.clone(),
            model(run, each.device),
            each.sm_count,
            each.shape.engine.clone(),
            each.shape.matrix_size,
        )
    };
    let peers =
        all.iter().filter(|peer| peer.device != entry.device && likeness(peer) == likeness(entry));
    let median = quantile(peers.filter_map(|peer| peer.sustained), 0.5)?;
    let (slower, limit) = (100.0 * (1.0 - rate / median), run.limits.max_slower_pct());
    (matches!(entry.target, Target::Gpu | Target::Vram) && slower > limit).then(|| {
        let (rate, median) = (units::si(rate, entry.unit), units::si(median, entry.unit));
        let what =
            format!("{rate}, {slower:.1}% slower than its peers' {median}; the limit is {limit}%");
        run.finding(
            Verdict::Fail,
            "slower_than_peers",
            in_steady(run, &entry.workload, vec![device]),
            &what,
        )
    })
}

fn degraded(run: &Run, entry: &WorkloadMetrics) -> Option<Finding> {
    let judged = matches!(entry.target, Target::Gpu | Target::Vram | Target::Cpu);
    let fall = entry
        .figures
        .performance_degradation_pct
        .filter(|&fall| judged && fall > run.limits.max_degradation_pct())?;
    let (from, to) =
        (units::si(entry.baseline?, entry.unit), units::si(entry.sustained?, entry.unit));
    let what = format!("throughput fell by {fall:.0}% under load, from {from} to {to}");
    let place = in_steady(run, &entry.workload, entry.device.into_iter().collect());
    Some(run.finding(Verdict::PassWithNotes, "degradation", place, &what))
}

fn slow_links(run: &Run, links: &[&Link]) -> Vec<Finding> {
    let likeness = |link: &Link| {
        (
            link.connection.clone(),
            link.from.is_some(),
            link.to.is_some(),
            model(run, link.from),
            model(run, link.to),
        )
    };
    let limit = run.limits.min_link_pct();
    let mut slow = Vec::new();
    for link in links {
        let alike = likeness(link);
        let others = links.iter().filter(|other| {
            (other.from, other.to) != (link.from, link.to) && likeness(other) == alike
        });
        // One bad GPU of three or four spoils half of all pairs or more, and so their median.
        let share = if link.from.and(link.to).is_some() { 0.75 } else { 0.5 };
        if let Some(usual) = quantile(others.map(|other| other.gb_s), share)
            && 100.0 * link.gb_s < limit * usual
        {
            slow.push((*link, usual));
        }
    }
    let slow_pairs: Vec<_> = slow.iter().filter_map(|(link, _)| link.from.zip(link.to)).collect();
    let mut groups: BTreeMap<_, Vec<(&Link, f64)>> = BTreeMap::new();
    for (link, usual) in slow {
        let key = match link.from.zip(link.to) {
            Some(pair) => ("p2p", blame(pair, &slow_pairs)),
            None => ("pcie", link.from.or(link.to).into_iter().collect()),
        };
        groups.entry(key).or_default().push((link, usual));
    }
    let mut found = Vec::new();
    for ((workload, devices), mut group) in groups {
        group.sort_by(|a, b| (a.0.gb_s / a.1).total_cmp(&(b.0.gb_s / b.1)));
        let (link, usual) = group[0];
        let mut what = format!(
            "{:.1} GB/s {}, {:.0}% of the {usual:.1} GB/s of others on {}; the limit is {limit}%",
            link.gb_s,
            route((link.from, link.to)),
            100.0 * link.gb_s / usual,
            link.connection,
        );
        if group.len() > 1 {
            what += &format!(", and {} of its routes are under it", group.len());
        }
        found.push(run.finding(
            Verdict::Fail,
            "slow_link",
            in_steady(run, workload, devices),
            &what,
        ));
    }
    found
}

fn nvlinks_down(run: &Run, device: &Device) -> Option<Finding> {
    let up = |device: &Device| run.changes(device.index, |samples| &samples.nvlinks_up);
    let fewest = up(device)?.points().min_by_key(|point| point.value)?;
    let peers =
        run.gpus.iter().filter(|peer| peer.index != device.index && peer.name == device.name);
    let usual = quantile(peers.filter_map(|peer| up(peer)?.first()).map(|links| links as f64), 0.5);
    let what = match (usual, up(device)?.first()?) {
        (Some(usual), _) if (fewest.value as f64) < usual => {
            format!("where its peers have {usual}")
        }
        (_, at_first) if fewest.value < at_first => format!("down from {at_first} at the start"),
        _ => return None,
    };
    let what = format!("{} up, {what}", units::count(fewest.value as usize, "NVLink"));
    Some(run.finding(Verdict::Fail, "nvlink_down", Place::on(device.index).at(fewest.time), &what))
}
