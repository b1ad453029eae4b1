//! Whether the run showed enough for a pass, and what it did not show.

use std::collections::BTreeSet;

use super::finding::Place;
use super::metrics::FinalReadings;
use super::run::{Run, rate};
use super::{Finding, Unsealed, Verdict, peers};
use crate::model::plan::{self, Assignment, Target};
use crate::model::{Columns, Status, seconds, units};

/// `others` are the findings so far: where one explains missing work, that is not said again.
pub(super) fn findings(run: &Run, others: &[Finding]) -> Vec<Finding> {
    let mut found: Vec<Finding> = cut_short(run).into_iter().collect();
    let finished = found.is_empty();
    let mut doubt =
        |kind, place, what: &str| found.push(run.finding(Verdict::Inconclusive, kind, place, what));
    for out in run.plan.setup.left_out.iter().filter(|out| !out.by_choice) {
        let subject = if out.device.is_some() { "it" } else { "the GPUs" };
        doubt(
            "not_loaded",
            Place::on(out.device),
            &format!("{subject} could not be tested: {}", out.reason),
        );
    }
    for device in &run.gpus {
        if let Some(percent) = run.busy_before(device.index) {
            let what = format!(
                "another job kept it {percent:.0}% busy or more before the start; end that job and test again"
            );
            doubt(
                "busy",
                Place::on(device.index).at(run.phase(None, plan::START_UP).map(|range| range.end)),
                &what,
            );
        }
    }
    let assigned: BTreeSet<u32> =
        run.plan.setup.assignments.iter().filter_map(|each| each.device).collect();
    let taking_part = assigned.union(&tested_gpus(run)).count();
    if let Some(expected) =
        run.limits.expect_gpus.filter(|&expected| expected as usize > taking_part)
    {
        doubt(
            "missing_gpus",
            Place::default(),
            &format!("only {taking_part} of the {expected} expected GPUs took part"),
        );
    }
    if run.limits.min_tflops.is_some() && !run.plan.wants(Target::Gpu) {
        doubt(
            "no_work",
            Place::default(),
            "--min-tflops needs the gpu workload, which did not run",
        );
    }
    // `all` on a machine without NVIDIA hardware is the one case in which no GPU need be tested.
    let named =
        run.plan.targets.iter().any(|target| target.uses_gpus()) || run.limits.min_tflops.is_some();
    let needs_a_gpu = named || (run.plan.wants_gpus() && !run.meta.devices.is_empty());
    let unexplained = run.plan.setup.left_out.iter().all(|out| out.by_choice);
    let none_assigned =
        run.plan.setup.assignments.iter().all(|each| !each.workload.target.uses_gpus());
    if let Some(why) =
        no_gpu_tested(run).filter(|_| finished && needs_a_gpu && none_assigned && unexplained)
    {
        doubt("no_gpu", Place::default(), &format!("no GPU was tested: {why}"));
    }
    for assignment in &run.plan.setup.assignments {
        found.extend(shortfall(run, assignment, others, finished));
    }
    if run.work.is_empty()
        && found.iter().chain(others).all(|finding| finding.severity < Verdict::Inconclusive)
    {
        found.push(run.finding(
            Verdict::Inconclusive,
            "no_work",
            Place::default(),
            "no work was done",
        ));
    }
    found
}

fn shortfall(
    run: &Run,
    assignment: &Assignment,
    others: &[Finding],
    finished: bool,
) -> Option<Finding> {
    let (name, target, device) =
        (assignment.workload.to_string(), assignment.workload.target, assignment.device);
    let prepared_ns = run.phase(Some(&name), plan::PREPARE).map(|range| range.end);
    let place = Place::on(device).during(name.as_str()).at(prepared_ns);
    let say = |severity, kind, what: &str| Some(run.finding(severity, kind, place.clone(), what));
    if let Some(why) = &assignment.skipped {
        let mut siblings = run
            .plan
            .setup
            .assignments
            .iter()
            .filter(|each| (each.workload.target, each.device) == (target, device));
        let severity = match target {
            Target::P2p if !run.plan.targets.contains(&target) => return None,
            _ if siblings.any(|each| each.skipped.is_none()) => Verdict::PassWithNotes,
            _ => Verdict::Inconclusive,
        };
        return say(severity, "skipped", &format!("skipped, because {why}"));
    }
    if let Some(why) = &assignment.refused {
        return say(Verdict::Inconclusive, "refused", &format!("it could not run: {why}"));
    }
    let mut senders: Vec<Option<u32>> = vec![device];
    if target == Target::P2p && !run.plan.setup.pairs.is_empty() {
        senders = run.plan.setup.pairs.iter().map(|pair| Some(pair.from)).collect();
    }
    let worked =
        senders.iter().all(|&device| rate(run.rows_in(&name, device, plan::STEADY)).is_some());
    let unchecked = senders
        .iter()
        .flat_map(|&device| run.rows(&name, device))
        .any(|row| row.verified.is_none());
    let explained = others.iter().any(|finding| {
        finding.severity >= Verdict::Inconclusive
            && (finding.concerns(device) || target == Target::P2p)
    });
    if unchecked && worked {
        say(
            Verdict::Inconclusive,
            "no_work",
            "some results were never checked, because the checking kernel did not run",
        )
    } else if !worked && finished && !explained {
        say(Verdict::Inconclusive, "no_work", "no verified work was done in the steady phase")
    } else {
        say(Verdict::PassWithNotes, "shrunk", assignment.shape.shrunk.as_ref()?)
    }
}

fn tested_gpus(run: &Run) -> BTreeSet<u32> {
    let checked = run.work.iter().filter(|(_, rows)| rows.iter().any(|row| row.verified.is_some()));
    checked.filter_map(|((_, device), _)| *device).collect()
}

pub(super) fn no_gpu_tested(run: &Run) -> Option<String> {
    if !tested_gpus(run).is_empty() {
        return None;
    }
    let left_out = &run.plan.setup.left_out;
    let assigned = run.plan.setup.assignments.iter().any(|each| each.workload.target.uses_gpus());
    let why = match left_out.iter().find(|out| !out.by_choice).or(left_out.first()) {
        _ if !run.plan.wants_gpus() => "--target names none of their workloads",
        Some(out) if !assigned => {
            return Some(
                out.device
                    .map_or(out.reason.clone(), |index| format!("GPU {index}: {}", out.reason)),
            );
        }
        _ if run.meta.devices.is_empty() => {
            run.meta.why_unavailable(None, "gpus").unwrap_or("NVML shows no GPU")
        }
        _ => "none did any work that could be checked",
    };
    Some(why.into())
}

pub(super) fn not_tested(run: &Run) -> Vec<String> {
    let (setup, mut list) = (&run.plan.setup, Vec::new());
    let any_gpu = !tested_gpus(run).is_empty();
    if !any_gpu {
        list.push("GPUs".into());
    }
    for target in Target::IN_ALL
        .into_iter()
        .chain([Target::Pulse])
        .filter(|target| any_gpu || !target.uses_gpus())
    {
        let ran = run.work.keys().any(|(workload, _)| run.target_of(workload) == Some(target));
        let skipped = setup
            .assignments
            .iter()
            .find_map(|each| each.skipped.as_ref().filter(|_| each.workload.target == target));
        match skipped {
            _ if ran => {}
            Some(why) => list.push(format!("{target} ({why})")),
            None => list.push(target.to_string()),
        }
    }
    if any_gpu {
        list.extend(
            setup
                .left_out
                .iter()
                .filter_map(|out| Some(format!("GPU {} ({})", out.device?, out.reason))),
        );
        let instances: BTreeSet<_> = setup
            .assignments
            .iter()
            .filter_map(|each| each.device.zip(each.mig_uuid.as_ref()))
            .collect();
        list.extend(
            instances
                .into_iter()
                .map(|(device, uuid)| format!("GPU {device} outside its instance {uuid}")),
        );
        if run.plan.together && peers::shares_the_gpu(run) {
            list.push("speed against peers (the workloads ran together)".into());
        }
        let without_xids = run
            .gpus
            .iter()
            .filter_map(|gpu| Some((gpu.index, run.meta.why_unavailable(Some(gpu.index), "xid")?)));
        list.extend(without_xids.map(|(device, why)| format!("Xids of GPU {device} ({why})")));
    }
    list.extend(["InfiniBand".into(), "NCCL".into()]);
    list
}

/// The workloads and the phase that were last begun.
fn last_activity(run: &Run) -> (Vec<String>, Option<String>) {
    let open: Vec<_> = run.phases.iter().filter(|phase| !phase.closed).collect();
    let last = if open.is_empty() { run.phases.last().into_iter().collect() } else { open };
    let mut workloads: Vec<String> =
        last.iter().filter_map(|phase| phase.workload.as_deref().map(Into::into)).collect();
    let mut names: Vec<&str> = last.iter().map(|phase| &*phase.name).collect();
    workloads.dedup();
    names.dedup();
    (workloads, (!names.is_empty()).then(|| names.join(" at ")))
}

/// Whether the host has had a new boot since; `None` on another host, or after `recover`.
fn restarted(run: &Run) -> Option<bool> {
    let (then, now) = (&run.meta.host, run.limits.judged_on.as_ref()?);
    let same_host = then.name.is_some() && then.name == now.name && run.meta.end_reason.is_none();
    then.boot_id
        .as_ref()
        .zip(now.boot_id.as_ref())
        .filter(|_| same_host)
        .map(|(then, now)| then != now)
}

pub(super) fn unsealed(run: &Run) -> Option<Unsealed> {
    let readings = run.gpus.iter().filter_map(|device| {
        let (device, samples) = (device.index, run.samples(device.index)?);
        Some(FinalReadings {
            device,
            time_s: seconds(*samples.columns.times().last()?),
            temp_c: samples.temp.last(),
            power_w: samples.power.last(),
            clock_mhz: samples.clock.last(),
            throttle_reasons: samples.reasons.last(),
        })
    });
    let (workloads, phase) = last_activity(run);
    (!run.meta.ended_in_order()).then(|| Unsealed {
        workloads,
        phase,
        restarted: restarted(run),
        final_readings: readings.collect(),
    })
}

fn cut_short(run: &Run) -> Option<Finding> {
    let during = match last_activity(run) {
        (_, None) => String::new(),
        (workloads, Some(phase)) if workloads.is_empty() => format!(", during {phase}"),
        (workloads, Some(phase)) => format!(", during {} ({phase})", workloads.join(" and ")),
    };
    let planned = units::duration_s(run.plan.duration_s);
    let what = match run.meta.end_reason.as_deref() {
        _ if run.status == Status::Recording => {
            format!("the run of {planned} is still going{during}")
        }
        _ if restarted(run) == Some(true) => {
            format!("the machine restarted with the run open{during}")
        }
        _ if !run.meta.ended_in_order() => {
            format!("the run of {planned} was cut short and never sealed{during}")
        }
        Some("finished") if run.damaged => "part of the recording is damaged".into(),
        Some("finished") => return None,
        reason => format!(
            "the run of {planned} was cut short by {}{during}",
            reason.unwrap_or("an unknown cause")
        ),
    };
    Some(run.finding(
        Verdict::Inconclusive,
        "cut_short",
        Place::default().at(run.extent.end),
        &what,
    ))
}
