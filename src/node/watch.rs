//! Looks after the attached disks: heals those that have stopped, and answers requests for copies.

use std::time::Duration;

use tokio::time::sleep;

use super::{
    copy,
    disk::Attachment,
    error::{NodeError, Result, cannot},
    heal, idle, netdev,
    settings::Settings,
    turns::{self, Work},
};
use crate::model::csi::node_files::{HOLDER, Holder};

/// Between two looks for a request.
const PAUSE: Duration = Duration::from_secs(2);
const PAUSES_BETWEEN_CHECKS: u32 = 5;

/// Does not wait, so that a hung server holds up only its own disks.
fn start(work: Work, attachment: &Attachment, job: fn(&Attachment) -> Result<()>) {
    let own = attachment.clone();
    let logged = move || {
        match job(&own) {
            // A stop has been logged and noted.
            Ok(()) | Err(NodeError::Busy | NodeError::NotFree) => {}
            Err(error) => tracing::warn!(place = ?own.place(), cause = %error, "cannot look after a disk"),
        }
        Ok(())
    };
    drop(turns::run(work, &attachment.place(), Duration::ZERO, logged));
}

/// The last plugin may have been killed during a copy.
fn resume(attachment: &Attachment) -> Result<()> {
    attachment.attached()?.iter().for_each(copy::rest);
    Ok(())
}

fn answer(attachment: &Attachment) -> Result<()> {
    attachment.current()?.map_or(Ok(()), |current| copy::answer(&current, &attachment.place(), &attachment.holder()))
}

fn check(attachment: &Attachment) -> Result<()> {
    let Some(current) = attachment.current()? else { return Ok(()) };
    let is_idle = !current.is_block() && idle::is_to_be_tried(&current.top());
    if heal::is_needed(attachment, &current)? || is_idle {
        let _turn = turns::take(Work::Attach, &attachment.place())?;
        heal::heal(attachment)?;
        if is_idle && current.flush().is_ok() {
            idle::note_tried(&current.top());
        }
        return Ok(());
    }
    // An earlier release has attached the disk, or the export was full.
    let dir = current.folder.open()?;
    let written = dir.read_json::<Holder>(HOLDER).and_then(|holder| match holder {
        None => dir.write_json(HOLDER, &attachment.holder()),
        Some(_) => Ok(()),
    });
    written.map_err(cannot("note that this node has the disk"))
}

fn mark_mounts(settings: &Settings, attachments: &[Attachment]) -> Result<()> {
    let uses = attachments.iter().map(Attachment::uses).collect::<Result<Vec<_>>>()?;
    let filesystems = Vec::from_iter(uses.into_iter().flatten().filter(|mount| mount.filesystem == "ext4"));
    netdev::mark(&settings.short_name(), &filesystems).map_err(cannot("mark the disks' mounts _netdev in /run/mount"))
}

/// Comes before the first call is served.
pub fn resume_all(settings: &Settings) {
    Attachment::all(settings).iter().for_each(|attachment| start(Work::Copy, attachment, resume));
}

pub async fn watch(settings: &Settings) {
    let mut could_mark = true;
    for round in (0..PAUSES_BETWEEN_CHECKS).cycle() {
        let attachments = Attachment::all(settings);
        for attachment in &attachments {
            start(Work::Copy, attachment, answer);
        }
        if round == 0 {
            attachments.iter().for_each(|attachment| start(Work::Watch, attachment, check));
            let marked = mark_mounts(settings, &attachments);
            if let Some(error) = marked.as_ref().err().filter(|_| could_mark) {
                tracing::warn!(cause = %error, "this node may hang when it shuts down with a disk mounted");
            }
            could_mark = marked.is_ok();
        }
        sleep(PAUSE).await;
    }
}
