//! A Markdown table, printed row by row so that a run that is cut short keeps what it measured.

use std::fmt;

/// One figure for each run.
#[derive(Clone, Default)]
pub struct Runs(pub Vec<f64>);

impl FromIterator<f64> for Runs {
    fn from_iter<T: IntoIterator<Item = f64>>(figures: T) -> Self {
        Self(figures.into_iter().collect())
    }
}

impl Runs {
    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }

    pub fn median(&self) -> f64 {
        let sorted = self.sorted();
        f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
    }

    fn shown(&self, unit: &str) -> String {
        let median = self.median();
        let digits = if median < 10.0 { 2 } else { 1 };
        match self.sorted()[..] {
            [least, .., most] => format!("{median:.digits$} {unit} ({least:.digits$} to {most:.digits$})"),
            _ => format!("{median:.digits$} {unit}"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    /// At most this many times the figure that ours is compared with.
    AtMostTimes(f64),
    TimesAsFast(f64),
    None,
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AtMost(limit) => write!(out, "at most {limit}"),
            Self::AtMostTimes(limit) => write!(out, "at most {limit} times"),
            Self::TimesAsFast(factor) => write!(out, "{factor} times as fast"),
            Self::None => Ok(()),
        }
    }
}

impl Target {
    fn verdict(self, ours: f64, theirs: f64) -> &'static str {
        let met = match self {
            Self::AtMost(limit) => ours <= limit,
            Self::AtMostTimes(limit) => ours <= limit * theirs,
            Self::TimesAsFast(factor) => ours * factor <= theirs,
            Self::None => return "",
        };
        if met { "yes" } else { "**no**" }
    }
}

pub fn heading() {
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    println!("{} on {cores} cores: median (least to most)\n", e2e::provisioner_program().display());
    println!("| Work | Runs | Measured | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|---|");
}

pub fn alone(work: &str, unit: &str, ours: &Runs, target: Target) {
    let verdict = target.verdict(ours.median(), f64::NAN);
    println!("| {work} | {} | {} | | | {target} | {verdict} |", ours.0.len(), ours.shown(unit));
}

pub fn beside(work: &str, unit: &str, ours: &Runs, (name, theirs): (&str, &Runs), target: Target) {
    let ratio = ours.median() / theirs.median();
    let ratio = if matches!(target, Target::TimesAsFast(_)) { ratio.recip() } else { ratio };
    let verdict = target.verdict(ours.median(), theirs.median());
    let runs = ours.0.len();
    let ours = ours.shown(unit);
    let theirs = theirs.shown(unit);
    println!("| {work} | {runs} | {ours} | {name}: {theirs} | {ratio:.2} | {target} | {verdict} |");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_show_their_median_and_spread() {
        assert_eq!(Runs(vec![30.0, 10.0, 11.0]).shown("s"), "11.0 s (10.0 to 30.0)");
        assert_eq!(Runs(vec![2.0, 1.0]).shown("s"), "1.50 s (1.00 to 2.00)");
    }

    #[test]
    fn a_target_is_met_only_on_its_own_side() {
        for (target, met, missed) in [
            (Target::AtMost(16.0), 16.0, 17.0),
            (Target::AtMostTimes(1.5), 12.0, 13.0),
            (Target::TimesAsFast(4.0), 2.0, 3.0),
        ] {
            assert_eq!([met, missed].map(|ours| target.verdict(ours, 8.0)), ["yes", "**no**"]);
        }
    }
}
