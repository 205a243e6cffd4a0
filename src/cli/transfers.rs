//! The table of what a move would copy, with its total against the free space.

use std::collections::HashMap;

use anyhow::Result;

use super::{
    output::{self, Format},
    table::{Table, size},
};
use crate::model::{commands::rows::Step, text::printable};

pub fn remarks(step: &Step) -> impl Iterator<Item = String> {
    let evictions =
        step.pods.iter().map(|pod| format!("The pod {} is evicted, and starts again afterwards.", pod.key()));
    step.notes.iter().cloned().chain(evictions)
}

/// It shows only the steps that copy.
pub fn show(steps: &[&Step], format: Format) -> Result<()> {
    let copies = || steps.iter().filter_map(|step| Some((step, step.copy.as_ref()?)));
    let headers = ["NAME", "KIND", "ID", "SIZE", "FROM", "TO", "ACTION"];
    let mut table = Table::new(format, if format == Format::Wide { &headers } else { &headers[..6] });
    let mut lines = Vec::new();
    let mut totals = HashMap::new();
    for (step, copy) in copies() {
        let name = step.subjects.join(", ");
        let named = step.id.as_ref().map_or(name.clone(), |id| format!("{name} ({id})"));
        lines.extend(remarks(step).map(|remark| format!("{named}: {remark}")));
        let needed: &mut u64 = totals.entry((&copy.to, copy.free_bytes)).or_default();
        *needed = needed.saturating_add(copy.needed_bytes);
        let [id, action] = [&step.id, &step.action].map(|text| text.clone().unwrap_or_default());
        table.push([
            name,
            copy.kind.clone(),
            id,
            size(copy.size_bytes),
            copy.from.name.clone(),
            copy.to.name.clone(),
            action,
        ])?;
    }
    table.finish()?;
    let mut totals = Vec::from_iter(totals.into_iter().map(|((to, free), needed)| {
        let free = free.map(|free| format!(", which has {} free", size(free))).unwrap_or_default();
        format!("Total: {} to copy to {}{free}.", size(needed), to.address)
    }));
    totals.sort();
    lines.iter().chain(&totals).try_for_each(|line| output::print(&printable(line)))
}
