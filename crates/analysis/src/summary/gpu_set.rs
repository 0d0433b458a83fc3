//! Sets of a track's GPUs, a bit a slot.

use std::{fmt, ops};

use serde::{Deserialize, Serialize};

use crate::stats::most;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GpuSet(u64);

impl GpuSet {
    pub(super) const SLOTS: usize = 64;

    pub(crate) fn only(slot: usize) -> Self {
        Self(1 << slot)
    }

    pub(crate) fn holds(self, slot: usize) -> bool {
        self.0 >> slot & 1 == 1
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub(crate) fn is_most_of(self, whole: Self) -> bool {
        most((self & whole).len(), whole.len())
    }

    pub(crate) fn slots(self) -> impl Iterator<Item = usize> {
        (0..Self::SLOTS).filter(move |&slot| self.holds(slot))
    }
}

impl ops::BitOr for GpuSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl ops::BitAnd for GpuSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl ops::Sub for GpuSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl fmt::Debug for GpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.slots()).finish()
    }
}

impl FromIterator<usize> for GpuSet {
    fn from_iter<I: IntoIterator<Item = usize>>(slots: I) -> Self {
        slots.into_iter().fold(Self::default(), |set, slot| set | Self::only(slot))
    }
}
