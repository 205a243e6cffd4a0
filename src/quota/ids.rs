//! Which project ids are the agent's: those in its range that it has signed, and that the administrator has not named.

use std::{
    collections::{HashMap, HashSet},
    ops::RangeInclusive,
};

use crate::{
    export::{ProjectDir, Quotas},
    model::quota::{
        action::{Project, Quota},
        amount::Amount,
        status::Refusal,
    },
};

/// Each of their lines is `id:path` or `name:id`.
const ADMINISTRATORS_FILES: [&str; 2] = ["/etc/projects", "/etc/projid"];

fn named_in(text: &str) -> impl Iterator<Item = u32> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    lines.flat_map(|line| line.split(':')).filter_map(|field| field.trim().parse().ok())
}

fn named_by_administrator() -> HashSet<u32> {
    let texts = ADMINISTRATORS_FILES.map(|file| std::fs::read(file).unwrap_or_default());
    texts.iter().flat_map(|text| named_in(&String::from_utf8_lossy(text)).collect::<Vec<_>>()).collect()
}

pub struct Ids {
    range: RangeInclusive<u32>,
    /// Where the search for a free one begins.
    next: u32,
    named: HashSet<u32>,
    /// The inode of the directory that each id has been granted to.
    directories: HashMap<u32, u64>,
}

impl Ids {
    /// It starts anywhere in the range, so that the agents of two exports on one filesystem do not race for an id.
    pub fn new(range: RangeInclusive<u32>) -> Self {
        let count = u128::from(range.end() - range.start()) + 1;
        let next = range.start() + u32::try_from(uuid::Uuid::new_v4().as_u128() % count).unwrap_or(0);
        Self { range, next, named: named_by_administrator(), directories: HashMap::new() }
    }

    fn is_ours(&self, id: u32, quota: Quota) -> bool {
        self.range.contains(&id) && quota.limit.is_signed() && !self.named.contains(&id)
    }

    pub fn project(&self, quotas: &Quotas, id: u32) -> Result<Project, Refusal> {
        if id == 0 {
            return Ok(Project::None);
        }
        let quota = quotas.get(id)?;
        Ok(if self.is_ours(id, quota) { Project::Ours { id, quota } } else { Project::Administrators(id) })
    }

    /// The project of the directory with this inode.
    pub fn project_of(&self, quotas: &Quotas, dir: &ProjectDir, inode: u64) -> Result<Project, Refusal> {
        let project = self.project(quotas, dir.id)?;
        let Project::Ours { id, quota } = project else { return Ok(project) };
        let is_anothers = self.directories.get(&id).is_some_and(|granted| *granted != inode);
        let is_leaving = !dir.passes_id_on && quota.limit != Amount::UNLIMITED;
        Ok(if is_anothers || is_leaving { Project::Borrowed } else { project })
    }

    pub fn note_grant(&mut self, id: u32, inode: u64) {
        self.directories.insert(id, inode);
    }

    /// Signs an id that has no files, no limit and no name.
    pub fn take(&mut self, quotas: &Quotas) -> Result<u32, Refusal> {
        self.named = named_by_administrator();
        let after = (self.next..=*self.range.end()).chain(*self.range.start()..self.next);
        for id in after.filter(|id| !self.named.contains(id)) {
            if quotas.get(id)? == Quota::default() {
                quotas.set_limit(id, Amount::UNLIMITED)?;
                self.next = if id == *self.range.end() { *self.range.start() } else { id + 1 };
                self.directories.remove(&id);
                return Ok(id);
            }
        }
        Err(Refusal::NoFreeId)
    }

    /// Takes the limits off each project of ours that has no file left.
    pub fn free_unused(&mut self, quotas: &Quotas) -> Result<(), Refusal> {
        self.named = named_by_administrator();
        let mut from = *self.range.start();
        while let Some((id, quota)) = quotas.first_from(from)?.filter(|(id, _)| self.range.contains(id)) {
            if self.is_ours(id, quota) && quota.used == Amount::default() {
                quotas.set_limit(id, Amount::default())?;
                self.directories.remove(&id);
                tracing::info!(id, "freed a project id");
            }
            from = id.saturating_add(1);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_read_from_both_kinds_of_file() {
        let text = "# 1:/old\r\n 10 : /srv/logs\r\n\nlogs:11\nbroken";
        assert_eq!(Vec::from_iter(named_in(text)), [10, 11]);
    }
}
