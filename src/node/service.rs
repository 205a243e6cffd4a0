//! The calls of CSI's Node service. Each blocks, and may be repeated.

use std::{path::Path, time::Duration};

use rustix::fs::statvfs;

use super::{
    attached::Attached,
    directory,
    disk::Attachment,
    error::{NodeError, Result, cannot},
    heal::heal,
    messages::{BYTES, Capacity, ExpandRequest, INODES, PathRequest, PublishRequest, StageRequest, Stats, Usage},
    mounts,
    request::{Wanted, capability, handle, kubelet_path, volume_path},
    settings::Settings,
    single_writer,
    turns::{self, Work},
};

/// Kubelet gives a call up after two minutes, and would then have no cause to show.
const CALL_DEADLINE: Duration = Duration::from_secs(110);
const ATTACH_DEADLINE: Duration = Duration::from_secs(60);
const STATS_DEADLINE: Duration = Duration::from_secs(10);

pub fn stage(settings: &Settings, request: StageRequest) -> Result<()> {
    let staging = kubelet_path(settings, &request.staging_target_path)?;
    let attachment = Attachment::of(settings, handle(&request.volume_id)?);
    let capability = capability(request.volume_capability)?;
    // Kubelet repeats the call after its own restart, and must then not forget the disk. Publish checks it for each pod.
    if attachment.current()?.is_some() {
        return Ok(());
    }
    let wanted = Wanted::new(&settings.exports, &request.volume_context, &capability)?;
    let Some(disk) = wanted.disk else { return Ok(()) };
    turns::run(Work::Attach, &attachment.place(), ATTACH_DEADLINE, move || attachment.stage(&wanted, disk, &staging))
}

pub fn unstage(settings: &Settings, request: PathRequest) -> Result<()> {
    let staging = kubelet_path(settings, &request.path)?;
    let attachment = Attachment::of(settings, handle(&request.volume_id)?);
    turns::run(Work::Attach, &attachment.place(), CALL_DEADLINE, move || attachment.unstage(&staging))
}

pub fn publish(settings: &Settings, request: PublishRequest) -> Result<()> {
    let attachment = Attachment::of(settings, handle(&request.volume_id)?);
    let target = kubelet_path(settings, &request.target_path)?;
    let capability = capability(request.volume_capability)?;
    let is_mounted = mounts::at(&target)?.is_some();
    let wanted = match Wanted::new(&settings.exports, &request.volume_context, &capability) {
        // The settings have changed under a running pod, whose mount kubelet must still take away.
        Err(_) if is_mounted => return Ok(()),
        wanted => wanted?,
    };
    let staging = match wanted.disk {
        Some(_) if request.staging_target_path.is_empty() => return Err(NodeError::NotStaged),
        Some(_) => Some(kubelet_path(settings, &request.staging_target_path)?),
        None => None,
    };
    let admission = (single_writer::applies(&capability) && !is_mounted)
        .then(|| single_writer::admit(&attachment, &wanted, staging.as_deref(), &target))
        .transpose()?;
    let read_only = request.readonly;
    let act_as_owner = settings.act_as_owner;
    turns::run(Work::Publish, &target.clone(), CALL_DEADLINE, move || {
        // It lasts as long as the work does, which may be longer than the call.
        let _admission = admission;
        let Some((disk, staging)) = wanted.disk.zip(staging) else {
            return directory::publish(&wanted, &target, read_only, act_as_owner);
        };
        if mounts::at(&target)?.is_some() {
            return Ok(());
        }
        // Kubelet does not stage again for a pod that replaces another, although the disk may have stopped meanwhile.
        let attachment = turns::run(Work::Attach, &attachment.place(), ATTACH_DEADLINE, {
            let (wanted, staging) = (wanted.clone(), staging.clone());
            move || {
                match attachment.has_pods(&staging)? {
                    true => heal(&attachment).map_err(|cause| NodeError::Stopped(cause.to_string()))?,
                    false => attachment.stage(&wanted, disk, &staging)?,
                }
                attachment.prepare_for_pod(&wanted, &staging, read_only).map(|()| attachment)
            }
        })?;
        attachment.publish(&wanted, &target, read_only)
    })
}

pub fn unpublish(settings: &Settings, request: PathRequest) -> Result<()> {
    handle(&request.volume_id)?;
    let target = kubelet_path(settings, &request.path)?;
    turns::run(Work::Publish, &target.clone(), CALL_DEADLINE, move || mounts::remove(&target))
}

pub fn expand(settings: &Settings, request: ExpandRequest) -> Result<Capacity> {
    let attachment = Attachment::of(settings, handle(&request.volume_id)?);
    let path = volume_path(settings, &request.volume_path)?;
    let wanted = request.capacity_range.unwrap_or_default();
    turns::run(Work::Attach, &attachment.place(), CALL_DEADLINE, move || match attachment.current()? {
        Some(current) => Ok(Capacity { bytes: signed(attachment.grow(&current, wanted.bytes.max(0).unsigned_abs())?) }),
        // A directory has nothing to grow.
        None if mounts::at(&path)?.is_some() => Ok(wanted),
        None => Err(NodeError::NotMounted(path)),
    })
}

fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

fn usage_at(path: &Path) -> Result<Vec<Usage>> {
    let seen = statvfs(path).map_err(cannot(format!("read the usage of {path:?}")))?;
    let usage = |unit, size: u64, total: u64, free: u64, available: u64| Usage {
        total: signed(total.saturating_mul(size)),
        used: signed(total.saturating_sub(free).saturating_mul(size)),
        available: signed(available.saturating_mul(size)),
        unit,
    };
    Ok(vec![
        usage(BYTES, seen.f_frsize, seen.f_blocks, seen.f_bfree, seen.f_bavail),
        usage(INODES, 1, seen.f_files, seen.f_ffree, seen.f_ffree),
    ])
}

pub fn stats(settings: &Settings, request: PathRequest) -> Result<Stats> {
    let attachment = Attachment::of(settings, handle(&request.volume_id)?);
    let path = volume_path(settings, &request.path)?;
    if mounts::at(&path)?.is_none() {
        return Err(NodeError::NotMounted(path));
    }
    let usage = match attachment.current()?.filter(Attached::is_block) {
        Some(block) => vec![Usage { total: signed(block.top().bytes()), unit: BYTES, ..Usage::default() }],
        None => turns::run(Work::Stats, &path.clone(), STATS_DEADLINE, move || usage_at(&path))?,
    };
    Ok(Stats { usage })
}
