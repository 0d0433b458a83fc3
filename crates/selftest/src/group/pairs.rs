//! What the pairs of a group's GPUs say of which GPU or link is at fault.

pub(super) type Pair = [u16; 2];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Suspect {
    Gpu(u16),
    Link(Pair),
}

impl Suspect {
    /// The GPU or the link whose pairs are exactly the `bad` ones among those of `gpus`, if any.
    pub(super) fn behind(bad: &[Pair], gpus: &[u16]) -> Option<Self> {
        let is_in_all = |gpu: &&u16| bad.iter().all(|pair| pair.contains(gpu));
        match bad {
            _ if gpus.len() < 3 => None,
            [link] => Some(Self::Link(*link)),
            _ if bad.len() + 1 == gpus.len() => gpus.iter().find(is_in_all).copied().map(Self::Gpu),
            _ => None,
        }
    }

    pub(super) fn includes(self, gpu: u16) -> bool {
        match self {
            Self::Gpu(own) => own == gpu,
            Self::Link(pair) => pair.contains(&gpu),
        }
    }
}

/// Every pair once, in rounds within which no two pairs share a GPU.
pub(super) fn rounds(gpus: &[u16]) -> Vec<Vec<Pair>> {
    let mut rounds = vec![Vec::new(); gpus.len()];
    for (second, &high) in gpus.iter().enumerate() {
        for (first, &low) in gpus[..second].iter().enumerate() {
            rounds[(first + second) % gpus.len()].push([low, high]);
        }
    }
    rounds.retain(|round| !round.is_empty());
    rounds
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_pair_meets_once_and_no_gpu_is_twice_in_a_round() {
        for count in 2..10 {
            let rounds = rounds(&Vec::from_iter(0..count));
            let (pairs, all) = (rounds.concat(), usize::from(count * (count - 1) / 2));
            assert_eq!((pairs.len(), BTreeSet::from_iter(pairs).len()), (all, all));
            assert!(rounds.iter().all(|it| BTreeSet::from_iter(it.concat()).len() == 2 * it.len()));
        }
    }

    #[test]
    fn only_one_link_or_all_of_one_gpu_is_a_suspect() {
        let behind = |bad: &[Pair]| Suspect::behind(bad, &[0, 1, 2, 3]);
        assert_eq!(behind(&[[1, 3]]), Some(Suspect::Link([1, 3])));
        assert_eq!(behind(&[[0, 2], [1, 2], [2, 3]]), Some(Suspect::Gpu(2)));
        for bad in [&[][..], &[[0, 2], [1, 2]], &[[0, 1], [0, 2], [1, 2]]] {
            assert_eq!(behind(bad), None);
        }
        assert_eq!(Suspect::behind(&[[0, 1]], &[0, 1]), None);
    }
}
