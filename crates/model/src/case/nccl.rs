//! One of NCCL's operations over a node's GPUs, with a process for each rank.

use super::{
    DataType,
    keys::{Fields, Keys},
    spec::{Coverage, Gpus, Kind, Library, Pace, Spec, Subject},
};

/// Sums of our inputs are exact in `bf16` up to 85 ranks.
pub const MOST_RANKS: u64 = 72;
const SLOWEST_BYTES_PER_SECOND: f64 = 5e6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Collective {
    pub op: CollectiveOp,
    /// Of the larger of a rank's two buffers, as in nccl-tests.
    pub bytes: u64,
    pub data: DataType,
    /// None for all the node's GPUs.
    pub ranks: Option<u64>,
}

crate::words! {
    pub enum CollectiveOp { AllReduce, AllGather, ReduceScatter, AllToAll, SendReceive }
}

impl Collective {
    /// The elements of that buffer: a whole number for each rank.
    pub fn elements(&self, ranks: u64) -> u64 {
        (self.bytes / self.data.bytes() / ranks).max(1) * ranks
    }

    /// In bytes a second, as nccl-tests defines it: what each link carries, whatever the ranks.
    pub fn bus_bandwidth(&self, ranks: u64, seconds: f64) -> f64 {
        let others = (ranks - 1) as f64 / ranks as f64;
        let factor = match self.op {
            CollectiveOp::AllReduce => 2.0 * others,
            CollectiveOp::AllGather | CollectiveOp::ReduceScatter | CollectiveOp::AllToAll => {
                others
            }
            CollectiveOp::SendReceive => 1.0,
        };
        (self.elements(ranks) * self.data.bytes()) as f64 / seconds * factor
    }
}

impl Kind for Collective {
    const NAME: &'static str = "nccl";
    const REVISION: u32 = 1;

    fn read(keys: &mut Keys<'_>) -> Result<Self, String> {
        use DataType::*;
        Ok(Self {
            op: keys.word("op", None)?,
            bytes: keys.number("bytes", None, 1..=1 << 36)?,
            data: keys.word_among("type", None, &[F64, F32, F16, Bf16])?,
            ranks: Some(keys.number("ranks", Some(0), 2..=MOST_RANKS)?).filter(|&it| it > 0),
        })
    }

    fn write(&self, fields: &mut Fields) {
        fields.required("op", self.op).required("bytes", self.bytes).required("type", self.data);
        fields.optional("ranks", self.ranks.unwrap_or(0), 0);
    }

    fn spec(&self) -> Spec {
        Spec {
            library: Some(Library::Nccl),
            gpus: Gpus::Group,
            coverage: Coverage::Optional,
            subject: Subject::GpuWork,
            pace: Pace::Link,
            longest_seconds: self.bytes as f64 / SLOWEST_BYTES_PER_SECOND,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{CollectiveOp::*, *};

    #[test]
    fn bus_bandwidth_is_that_of_nccl_tests() {
        let of = |op| {
            Collective { op, bytes: 8000, data: DataType::F32, ranks: None }.bus_bandwidth(8, 2.0)
        };
        let ops = [AllReduce, AllGather, ReduceScatter, AllToAll, SendReceive];
        assert_eq!(ops.map(of), [7000.0, 3500.0, 3500.0, 3500.0, 4000.0]);
    }
}
