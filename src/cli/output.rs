//! Tables for people, and JSON for programs.

use std::io::{self, Write};

use bytesize::ByteSize;
use comfy_table::{Table, presets};
use serde::Serialize;

use crate::model::text::printable;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
}

/// An empty cell is shown as a dash.
pub fn table(headers: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let cell = |text: String| if text.is_empty() { "-".to_owned() } else { printable(&text) };
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headers);
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(cell).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub fn json(value: &impl Serialize) -> anyhow::Result<String> {
    Ok(serde_json::to_string_pretty(value)?)
}

pub fn size(bytes: Option<u64>) -> String {
    bytes.map(|bytes| ByteSize(bytes).to_string()).unwrap_or_default()
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
