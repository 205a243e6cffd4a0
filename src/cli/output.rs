//! Standard output has what was asked for, as tables, JSON or YAML. Standard error has what is said beside it.

use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use serde::Serialize;

use crate::model::text::{is_deceptive, printable};

/// The line at the bottom of a terminal that says what is going on.
static PROGRESS: Mutex<Option<ProgressBar>> = Mutex::new(None);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Fits 100 columns
    #[default]
    Table,
    /// Has more columns, and shortens nothing
    Wide,
    Json,
    Yaml,
}

/// Such characters can stand only inside strings, where this escape means the same.
fn json(value: &impl Serialize) -> Result<String> {
    let text = serde_json::to_string_pretty(value)?;
    let is_escaped = |c: char| c != '\n' && is_deceptive(c);
    if !text.contains(is_escaped) {
        return Ok(text);
    }
    Ok(text.chars().map(|c| if is_escaped(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect())
}

/// JSON is YAML too, and takes its place where a name needs escapes.
pub fn yaml(value: &impl Serialize) -> Result<String> {
    let text = serde_saphyr::to_string(value)?;
    if text.contains(|c: char| c != '\n' && is_deceptive(c)) { json(value) } else { Ok(text) }
}

impl Format {
    pub fn is_for_people(self) -> bool {
        matches!(self, Self::Table | Self::Wide)
    }

    /// Prints the value, or for people its `text`.
    pub fn print(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        print(&match self {
            Self::Table | Self::Wide => text(),
            Self::Json => json(value)?,
            Self::Yaml => yaml(value)?,
        })
    }
}

/// Prints an array of JSON or YAML, one item at a time.
pub struct Array {
    format: Format,
    /// The last item of JSON waits until it is known whether a comma follows.
    held: Option<String>,
    is_empty: bool,
}

impl Array {
    pub fn new(format: Format) -> Self {
        Self { format, held: None, is_empty: true }
    }

    pub fn push(&mut self, item: &impl Serialize) -> Result<()> {
        self.is_empty = false;
        if self.format == Format::Yaml {
            return print(&format!("- {}", yaml(item)?.replace('\n', "\n  ")));
        }
        let earlier = self.held.replace(format!("  {}", json(item)?.replace('\n', "\n  ")));
        print(&earlier.map_or("[".into(), |earlier| earlier + ","))
    }

    pub fn finish(self) -> Result<()> {
        match self.held {
            Some(last) => print(&format!("{last}\n]")),
            None if self.is_empty => print("[]"),
            None => Ok(()),
        }
    }
}

/// Shows nothing unless standard error is a terminal.
pub fn show_progress(text: &str) {
    let style = ProgressStyle::with_template("{wide_msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
    PROGRESS.lock().get_or_insert_with(|| ProgressBar::no_length().with_style(style)).set_message(printable(text));
}

pub fn end_progress() {
    PROGRESS.lock().take().inspect(ProgressBar::finish_and_clear);
}

pub fn advise(text: &str) {
    end_progress();
    drop(writeln!(io::stderr(), "{}", printable(text)));
}

/// Fails with `otherwise` unless the answer is yes.
pub fn confirm(question: &str, otherwise: &str) -> Result<()> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        advise("");
        bail!("there was no answer, so {otherwise}. In a script, pass --yes");
    }
    ensure!(["y", "yes"].contains(&&*answer.trim().to_ascii_lowercase()), "{otherwise}");
    Ok(())
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    end_progress();
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
