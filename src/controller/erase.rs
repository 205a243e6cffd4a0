//! Empties a directory that has been given a reserved name.

use super::{
    jobs::FIRST_REPORT,
    queue::{Next, Step},
    term::Term,
};
use crate::{
    export::Erased,
    model::{
        error::ReconcileError,
        kubernetes::objects::{Class, Volume},
        paths::export_path::ExportPath,
        reclaim::{
            error::ReclaimError,
            fate::{self, Fate},
        },
        records::record::{Record, State},
        settings::policy::Policy,
        text::shell_word,
    },
};

pub fn still_open(what: &str) -> ReconcileError {
    ReclaimError::StillOpen(what.into()).into()
}

impl Term {
    /// Starts the job, or collects its result. Returns nothing while it runs.
    pub(super) async fn erase(
        &self,
        record: &Record,
        directory: &ExportPath,
    ) -> Result<Option<Erased>, ReconcileError> {
        if self.erasures.has(&record.pv) {
            return Ok(self.erasures.collect(&record.pv).transpose()?);
        }
        // If this fails the job finds out why.
        if self.remove_if_empty(directory).await == Ok(true) {
            return Ok(Some(Erased::Wholly));
        }
        let (volumes, records, directory) = (self.volumes.clone(), self.records.clone(), directory.clone());
        let (pv, key) = (record.pv.clone(), record.key());
        let when_ended = move || {
            volumes.add(pv);
            records.add(key);
        };
        self.erasures.start(&record.pv, move |export, progress| export.erase(&directory, progress), when_ended);
        Ok(None)
    }

    pub(super) fn how_to_remove(&self, record: &Record) -> String {
        format!(
            "To remove what is left, unmount anything inside it and run on the server: rm -rf {}",
            shell_word(&self.shown(&record.directory()))
        )
    }

    /// Comes to rest when the PV may go. `class` is the PV's, whoever's it is.
    pub(super) async fn erase_volume(&self, volume: &Volume, record: &Record, class: Option<&Class>) -> Step {
        if !matches!(fate::plan(&self.identity, volume, class), Ok((_, Policy::Delete))) {
            self.stop_erasing(volume).await;
            return Ok(Next::Rest);
        }
        let path = self.shown(&record.path);
        match self.erase(record, &record.directory()).await? {
            Some(Erased::Wholly) => {
                self.events.succeeded(volume, "VolumeErased", &format!("{path} was {}", Fate::Erase)).await
            }
            Some(Erased::Busy(what)) => return Err(still_open(&what)),
            Some(Erased::Partly(what)) => self.leave_over(volume, record, &format!("the server keeps {what}")).await,
            None => {
                let Some(running) = self.erasures.running(&volume.name) else { return Ok(Next::After(FIRST_REPORT)) };
                if let Some(report) = running.report {
                    self.events.note(volume, "VolumeReclaiming", &format!("erasing {path}: {report}")).await;
                }
                return Ok(Next::After(running.look_again));
            }
        }
        Ok(Next::Rest)
    }

    /// Saves what can still be saved, when a PV that is being erased no longer asks for that.
    pub(super) async fn stop_erasing(&self, volume: &Volume) {
        let record = self.record_of(&volume.name).filter(|it| it.state == State::Erasing && it.pv_uid == volume.uid);
        if let Some(record) = record {
            self.erasures.cancel(&volume.name);
            self.leave_over(volume, &record, "its policy or its binding changed meanwhile").await;
        }
    }

    async fn leave_over(&self, volume: &Volume, record: &Record, cause: &str) {
        let note =
            format!("{} was not fully erased: {cause}. {}", self.shown(&record.path), self.how_to_remove(record));
        self.events.warn(volume, "VolumeNotFullyErased", &note).await;
        self.keep_eventually(Record { state: State::Leftover, ..record.clone() }).await;
    }
}
