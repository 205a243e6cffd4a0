//! Which records `recover` turns back into claims.

use std::collections::BTreeMap;

use super::record::{Record, State};

/// One record for each claim name: a live one before a retained one, then the newest. The rest are passed over.
pub fn choose(records: Vec<Record>) -> (Vec<Record>, Vec<Record>) {
    let rank = |record: &Record| (record.state == State::Live, record.created_at);
    let mut best_first = records;
    best_first.sort_by_key(|record| std::cmp::Reverse(rank(record)));
    let (mut chosen, mut passed_over) = (BTreeMap::new(), Vec::new());
    let mut volumes = std::collections::HashSet::new();
    for record in best_first {
        match record.claim.as_ref().map(|claim| claim.key()) {
            Some(claim) if !chosen.contains_key(&claim) && volumes.insert(record.pv.clone()) => {
                chosen.insert(claim, record);
            }
            _ => passed_over.push(record),
        }
    }
    (chosen.into_values().collect(), passed_over)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::model::fixtures::record;

    #[test]
    fn a_claim_name_gets_its_newest_live_volume() {
        let made = |pv: &str, state, second| Record {
            pv: pv.into(),
            state,
            created_at: Timestamp::from_second(second).unwrap(),
            ..record(pv)
        };
        let (chosen, rest) = choose(vec![made("old", State::Live, 1), made("new", State::Live, 2), made("kept", State::Retained, 3)]);
        assert_eq!((chosen, rest.len()), (vec![made("new", State::Live, 2)], 2));
    }
}
