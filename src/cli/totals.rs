//! The lines that end a list: what its rows add up to, and how full each export is.

use anyhow::Result;

use super::{
    output,
    table::{self, size},
};
use crate::model::{
    commands::{protocol::ExportSummary, rows::Used},
    text::{counted, printable},
};

#[derive(Default)]
pub struct Totals {
    pub count: usize,
    unmeasured: usize,
    bytes: u64,
    partial: bool,
}

impl Totals {
    pub fn add(&mut self, used_bytes: Option<u64>) {
        self.count += 1;
        self.unmeasured += usize::from(used_bytes.is_none());
        self.bytes = self.bytes.saturating_add(used_bytes.unwrap_or(0));
    }

    pub fn add_used(&mut self, used: Used) {
        self.add(used.used_bytes);
        self.partial |= used.partial;
    }

    /// Such as "3 archives, using 2Gi at the last scan (1 not measured)".
    pub fn describe(&self, one: &str, many: &str) -> String {
        let rows = counted(self.count, one, many);
        let used = table::used(Used { used_bytes: Some(self.bytes), partial: self.partial, ..Used::default() });
        match self.unmeasured {
            0 => format!("{rows}, using {used} at the last scan"),
            all if all == self.count => format!("{rows}, not measured"),
            some => format!("{rows}, using {used} at the last scan ({some} not measured)"),
        }
    }
}

pub fn print_space(exports: &[ExportSummary]) -> Result<()> {
    for ExportSummary { address, space, .. } in exports {
        if let Some(space) = space {
            let state = if space.is_full() { "is full:" } else { "has" };
            output::print(&printable(&format!(
                "{address} {state} {} free of {}.",
                size(space.free),
                size(space.size)
            )))?;
        }
    }
    Ok(())
}

/// As kubectl does, this goes to standard error.
pub fn say_none(rows: &str, namespace: Option<&str>) {
    let place = namespace.map_or("any namespace".into(), |namespace| format!("{namespace} namespace"));
    output::advise(&format!("No {rows} found in {place}."));
}
