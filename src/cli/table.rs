//! Tables as kubectl prints them, and the short forms of sizes and ages in their cells.

use anyhow::Result;
use bytesize::ByteSize;
use comfy_table::{ColumnConstraint, Width, presets};
use jiff::Timestamp;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::output::{self, Format};
use crate::model::{commands::rows::Used, text::printable};

const TERMINAL_COLUMNS: usize = 100;
const GAP: u16 = 2;
/// Rows are printed in batches, so that a list of any length takes little memory. Columns only widen between them.
const BATCH: usize = 200;
/// The columns whose cells are names, which may be shortened. IDs and figures never are.
const NAMES: [&str; 4] = ["NAMESPACE", "CLAIM", "CLASS", "NAME"];

pub struct Table {
    headers: Vec<&'static str>,
    widths: Vec<usize>,
    rows: Vec<Vec<String>>,
    /// The columns that are left out for as long as they say nothing.
    spared: Vec<&'static str>,
    must_fit: bool,
    has_begun: bool,
    has_shortened: bool,
}

/// Keeps both ends, since names often differ only in their last characters.
fn shortened(text: &str, width: usize) -> String {
    fn taking(characters: impl Iterator<Item = char>, mut room: usize) -> Vec<char> {
        characters.take_while(|c| room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some()).collect()
    }
    let start = taking(text.chars(), (width - 1) / 2);
    let end = taking(text.chars().rev(), width / 2);
    start.into_iter().chain(['…']).chain(end.into_iter().rev()).collect()
}

impl Table {
    pub fn new(format: Format, headers: &[&'static str]) -> Self {
        Self {
            headers: headers.into(),
            widths: headers.iter().map(|header| header.len()).collect(),
            rows: Vec::new(),
            spared: Vec::new(),
            must_fit: format != Format::Wide,
            has_begun: false,
            has_shortened: false,
        }
    }

    /// Somebody who has one export is not shown its name.
    pub fn sparing(self, headers: &[&'static str]) -> Self {
        Self { spared: headers.into(), ..self }
    }

    /// An empty cell is shown as a dash. Cells past the last header are left out.
    pub fn add(&mut self, row: impl IntoIterator<Item = String>) {
        let cell = |text: String| if text.is_empty() { "-".to_owned() } else { printable(&text) };
        let row: Vec<_> = row.into_iter().take(self.headers.len()).map(cell).collect();
        self.widths.iter_mut().zip(&row).for_each(|(width, cell)| *width = cell.width().max(*width));
        let says_something = |header: &str| {
            self.headers.iter().zip(&row).any(|(it, cell)| *it == header && !["-", "default"].contains(&&**cell))
        };
        // A column that comes late gets the headers printed again.
        self.has_begun &= self.spared.extract_if(.., |header| says_something(header)).count() == 0;
        self.rows.push(row);
    }

    fn shown<T>(&self, cells: impl IntoIterator<Item = T>) -> Vec<T> {
        cells
            .into_iter()
            .zip(&self.headers)
            .filter(|(_, header)| !self.spared.contains(header))
            .map(|(cell, _)| cell)
            .collect()
    }

    fn fitted_widths(&self) -> Vec<usize> {
        let mut widths = self.shown(self.widths.iter().copied());
        let headers = self.shown(self.headers.iter().copied());
        let room = TERMINAL_COLUMNS - usize::from(GAP) * (widths.len() - 1);
        while self.must_fit && widths.iter().sum::<usize>() > room {
            let names = widths.iter_mut().zip(&headers).filter(|(width, it)| NAMES.contains(it) && **width > it.len());
            let Some(widest) = names.map(|(width, _)| width).max() else { break };
            *widest -= 1;
        }
        widths
    }

    /// The rows that have been added since the last call.
    pub fn render(&mut self) -> String {
        let widths = self.fitted_widths();
        self.has_shortened |= widths != self.shown(self.widths.iter().copied());
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        if !std::mem::replace(&mut self.has_begun, true) {
            table.add_row(self.shown(&self.headers));
        }
        let fit = |(cell, width): (String, &usize)| if cell.width() > *width { shortened(&cell, *width) } else { cell };
        let rows = std::mem::take(&mut self.rows);
        table.add_rows(
            rows.into_iter().map(|row| self.shown(row).into_iter().zip(&widths).map(fit).collect::<Vec<_>>()),
        );
        for (column, width) in table.column_iter_mut().zip(&widths) {
            let width = Width::Fixed(u16::try_from(*width).unwrap_or(u16::MAX).saturating_add(GAP));
            column.set_padding((0, GAP)).set_constraint(ColumnConstraint::LowerBoundary(width));
        }
        table.trim_fmt()
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = String>) -> Result<()> {
        self.add(row);
        if self.rows.len() < BATCH { Ok(()) } else { output::print(&self.render()) }
    }

    /// A table without rows prints nothing.
    pub fn finish(mut self) -> Result<()> {
        if !self.rows.is_empty() {
            output::print(&self.render())?;
        }
        if self.has_shortened {
            output::advise("Some names are shortened. -o wide shows them whole.");
        }
        Ok(())
    }
}

/// In the units of Kubernetes, such as 1.5Gi.
pub fn size(bytes: impl Into<Option<u64>>) -> String {
    let text = |bytes| ByteSize(bytes).to_string().replace(".0 ", "").replace(' ', "").replace("iB", "i");
    bytes.into().map(text).unwrap_or_default()
}

/// A plus marks a figure from a scan that could not read everything.
pub fn used(used: Used) -> String {
    size(used.used_bytes) + if used.partial { "+" } else { "" }
}

fn span(seconds: i64) -> String {
    let units = [(365 * 86_400, 'y'), (86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds.max(0) / length)
}

pub fn age(since: Option<Timestamp>) -> String {
    since.map(|since| span(Timestamp::now().duration_since(since).as_secs())).unwrap_or_default()
}

pub fn time_until(time: Timestamp) -> String {
    span(time.duration_since(Timestamp::now()).as_secs())
}

/// What a row is called: by its claim, or else by its directory.
pub fn name(claim: Option<&String>, path: &str) -> String {
    claim.cloned().unwrap_or_else(|| format!("{}/", path.rsplit('/').next().unwrap_or(path)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_lose_their_middle_and_ids_stay_whole() {
        let row = || ["0123456789ab".to_owned(), "n".repeat(63), format!("data-{}-7", "名".repeat(100)), String::new()];
        let render = |format| {
            let mut table = Table::new(format, &["ID", "NAMESPACE", "CLAIM", "USED"]);
            table.add(row());
            table.render()
        };
        let fitted = render(Format::Table);
        assert!(fitted.lines().all(|line| line.width() <= TERMINAL_COLUMNS), "{fitted}");
        assert!(["0123456789ab  n", "data-名", "名…名", "名-7"].iter().all(|part| fitted.contains(part)), "{fitted}");
        assert!(render(Format::Wide).ends_with(&format!("{}  -", row()[..3].join("  "))));
    }

    #[test]
    fn sizes_and_ages_are_one_word() {
        assert_eq!([0, 1 << 20, 3 << 29].map(size), ["0B", "1Mi", "1.5Gi"]);
        assert_eq!(
            [-5, 119, 120, 47 * 3600, 30 * 86_400, 800 * 86_400].map(span),
            ["0s", "119s", "2m", "47h", "30d", "2y"]
        );
    }
}
