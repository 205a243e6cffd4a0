//! `ls`: lists a folder of a snapshot, an archive or a backup.

use std::{ffi::OsString, process::ExitCode};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    output::{self, Array, Format},
    parser::{id_and_path, inner_path},
    responder::Responder,
    settings::{OneExport, Target},
    table::{self, Table},
};
use crate::model::{
    commands::files::{FileEntry, FileKind, Piece, Reading},
    text::escaped,
};

/// A larger folder is sorted only in parts, so that it takes little memory.
const SORTED_AT_ONCE: usize = 10_000;

#[derive(clap::Args)]
pub struct Args {
    /// A snapshot, an archive or a backup, as their lists show them
    #[arg(value_name = "ID")]
    id: OsString,
    /// From the top of the volume [default: that top]
    path: Option<OsString>,
    #[command(flatten)]
    export: OneExport,
    #[arg(short, long, value_enum, default_value_t, ignore_case = true)]
    output: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    kind: FileKind,
    mode: String,
    uid: u32,
    gid: u32,
    size_bytes: Option<u64>,
    modified_at: Option<Timestamp>,
    target: Option<String>,
}

impl From<FileEntry> for Row {
    fn from(FileEntry { name, kind, mode, uid, gid, size, modified_at, target, .. }: FileEntry) -> Self {
        let (name, target, size_bytes) =
            (escaped(&name), target.as_deref().map(escaped), (kind == FileKind::File).then_some(size));
        Self { name, kind, mode: format!("{mode:04o}"), uid, gid, size_bytes, modified_at, target }
    }
}

fn cells(row: Row) -> [String; 5] {
    let ending = match (row.kind, row.target) {
        (_, Some(target)) => format!(" -> {target}"),
        (FileKind::Directory, _) => "/".into(),
        (FileKind::Special, _) => " (a pipe, socket or device)".into(),
        _ => String::new(),
    };
    let modified = row.modified_at.map(|time| format!("{time:.0}")).unwrap_or_default();
    [row.mode, format!("{}:{}", row.uid, row.gid), table::size(row.size_bytes), modified, row.name + &ending]
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let format = args.output;
    let (id, own_path) = id_and_path(&args.id)?;
    let path = args.path.map_or(Ok(own_path), |path| inner_path(path.as_encoded_bytes()))?;
    let mut table = Table::new(format, &["MODE", "OWNER", "SIZE", "MODIFIED", "FILE"]);
    let mut array = Array::new(format);
    let (mut unsorted, mut count) = (Vec::new(), 0);
    let mut print = |entries: &mut Vec<FileEntry>| {
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        let mut rows = entries.drain(..).map(Row::from);
        rows.try_for_each(|row| if format.is_for_people() { table.push(cells(row)) } else { array.push(&row) })
    };
    let take = |piece| {
        if let Piece::Entry(entry) = piece {
            count += 1;
            unsorted.push(*entry);
        }
        if unsorted.len() < SORTED_AT_ONCE { Ok(()) } else { print(&mut unsorted) }
    };
    Responder::read_files(&args.target, Reading { id, path, export: args.export.name(), is_whole: false }, take)
        .await?;
    print(&mut unsorted)?;
    match count {
        _ if !format.is_for_people() => array.finish()?,
        0 => output::advise("The folder is empty."),
        _ => table.finish()?,
    }
    Ok(ExitCode::SUCCESS)
}
