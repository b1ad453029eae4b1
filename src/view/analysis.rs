//! An analysis as text: the answer first, then the tables behind it.

use console::style;

use super::text::{clean, wrapped};
use super::{stress, summary, tables};
use crate::analysis::Analysis;
use crate::analysis::rules::{BottleneckAnalysis, RULE_COUNT, Skipped};
use crate::model::units;

const SHOWN_KINDS: usize = 6;

pub(crate) fn render(analysis: &Analysis) -> String {
    let mut sections = vec![heading(analysis)];
    sections.extend(analysis.stress.as_ref().map(stress::render));
    sections.extend(tables::time_split(analysis));
    sections.extend(findings(analysis));
    sections.extend(tables::readings(analysis));
    sections.extend(tables::details(analysis));
    let notes = analysis.notes.iter().map(|note| wrapped("Note: ", &clean(note)));
    let closing: String = notes.chain(skipped(analysis)).collect();
    sections.push(closing);
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn heading(analysis: &Analysis) -> String {
    let run = &analysis.summary;
    let narrowed =
        analysis.range.filter(|range| Some(crate::model::seconds(range.len())) != run.duration_s);
    let facts = [
        Some(summary::what(run)),
        Some(summary::models_in_use(analysis)),
        run.host_name.as_deref().map(|name| clean(name).into()),
        summary::started(run),
        run.duration_s.map(units::duration_s),
        narrowed.map(|r| format!("showing {} to {}", units::moment(r.start), units::moment(r.end))),
        Some(run.status.to_string()),
        Some(summary::labels(run)).filter(|labels| !labels.is_empty()),
    ];
    let facts: Vec<_> = facts.into_iter().flatten().collect();
    format!("{}\n{}", style(clean(&run.path)).bold(), wrapped("  ", &facts.join(" · ")))
}

/// One entry per kind, with the costliest GPU's evidence, so that eight GPUs still fit a screen.
fn findings(analysis: &Analysis) -> Option<String> {
    let mut kinds: Vec<Vec<&BottleneckAnalysis>> = Vec::new();
    for finding in &analysis.bottlenecks {
        match kinds.iter_mut().find(|same| same[0].kind == finding.kind) {
            Some(same) => same.push(finding),
            None => kinds.push(vec![finding]),
        }
    }
    if kinds.is_empty() {
        return analysis.stress.is_none().then(|| nothing_found(analysis.skipped_rules.len()));
    }
    let mut out = format!("{}\n", style("Bottlenecks, costliest first").bold());
    for (rank, same) in kinds.iter().enumerate() {
        let (first, others) = (same[0], &same[1..]);
        let place = first.device.map_or("the host".into(), |device| format!("GPU {device}"));
        let cost = first.cost_s.map_or("cost unknown".into(), units::duration_s);
        let other = |finding: &&BottleneckAnalysis| {
            let cost = finding.cost_s.map(|cost| format!(" ({})", units::duration_s(cost)));
            Some(format!("{}{}", finding.device?, cost.unwrap_or_default()))
        };
        let others: Vec<_> = others.iter().filter_map(other).collect();
        let also = if others.is_empty() {
            String::new()
        } else {
            format!("; also GPU {}", others.join(", "))
        };
        let title = format!("{} on {place}: {cost}{also}", style(first.kind).yellow().bold());
        out += &wrapped(&format!("  {}. ", rank + 1), &title);
        if rank < SHOWN_KINDS {
            out += &wrapped("     ", &clean(&first.evidence));
            out += &wrapped("     → ", &first.advice);
        }
    }
    Some(out)
}

/// Silence means only as much as the rules that ran.
fn nothing_found(skipped: usize) -> String {
    match RULE_COUNT - skipped {
        0 => "No bottleneck rule had the data that it needs.\n".into(),
        RULE_COUNT => format!("{}\n", style("No bottlenecks found.").green()),
        ran => format!("No bottlenecks found; {ran} of {RULE_COUNT} rules had their data.\n"),
    }
}

fn skipped(analysis: &Analysis) -> Option<String> {
    let rules = &analysis.skipped_rules;
    let group = |same: &[Skipped]| {
        let kinds: Vec<_> = same.iter().map(|rule| rule.kind).collect();
        format!("{} for lack of {}", kinds.join(", "), same[0].needs)
    };
    let groups: Vec<_> = rules.chunk_by(|a, b| a.needs == b.needs).map(group).collect();
    let worth_saying =
        !groups.is_empty() && (analysis.stress.is_none() || !analysis.devices.is_empty());
    worth_saying
        .then(|| format!("{}\n", style(format!("Not checked: {}.", groups.join("; "))).dim()))
}
