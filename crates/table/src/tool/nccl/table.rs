//! The table that nccl-tests prints. Its columns differ between releases, so its header decides.

use super::{Timing, bus_factor};

#[derive(Debug)]
pub(super) struct Layout {
    has_op: bool,
    has_root: bool,
    is_cpu_time: bool,
    /// Early releases give the largest deviation instead, which is often above zero when all is well.
    counts_wrong: bool,
    /// Of the columns for each of out-of-place and in-place.
    width: usize,
}

/// What a row holds so far. Log messages can break it over several lines.
#[derive(Debug, Default)]
pub(super) struct Row {
    pub(super) timings: Vec<Timing>,
    pub(super) time: Option<String>,
}

impl Row {
    pub(super) fn is_whole(&self) -> bool {
        self.timings.len() == 2
    }
}

impl Layout {
    pub(super) fn of(header: &str) -> Option<Self> {
        let names = Vec::from_iter(header.split_whitespace());
        let mut times = (0..names.len()).filter(|&at| matches!(names[at], "time" | "cputime"));
        let (first, second) = (times.next()?, times.next()?);
        (second - first >= 4).then(|| Self {
            has_op: names.contains(&"redop"),
            has_root: names.contains(&"root"),
            is_cpu_time: names[first] == "cputime",
            counts_wrong: names[first + 3] != "error",
            width: second - first,
        })
    }

    /// None if the text is no row, or the start of none.
    pub(super) fn read(&self, text: &str, line: u64) -> Option<Row> {
        let mut words = text.split_whitespace().peekable();
        let (bytes, _count, data) = (words.next()?.parse().ok()?, words.next()?, words.next()?);
        // Some releases leave it blank where there is no reduction.
        let op = words.next_if(|word| self.has_op && word.starts_with(char::is_alphabetic));
        let root = match words.next_if(|_| self.has_root) {
            Some(root) => u64::try_from(root.parse::<i64>().ok()?).ok(),
            None => None,
        };
        let shared = Timing {
            line,
            bytes,
            data: data.into(),
            op: op.filter(|&op| op != "none").map(Into::into),
            root,
            is_cpu_time: self.is_cpu_time,
            ..Timing::default()
        };
        let (words, mut row) = (Vec::from_iter(words), Row::default());
        for (half, is_in_place) in words.chunks_exact(self.width).zip([false, true]) {
            let number = |at: usize| half[at].parse::<f64>().ok();
            let wrong_values = match half[3] {
                "N/A" => None,
                _ if self.counts_wrong => Some(number(3)?),
                _ => Some(if number(3)?.is_finite() { 0.0 } else { f64::NAN }),
            };
            row.timings.push(Timing {
                is_in_place,
                microseconds: number(0).filter(|time| time.is_finite() && *time >= 0.0)?,
                bus_factor: bus_factor(number(1)?, number(2)?),
                wrong_values,
                ..shared.clone()
            });
        }
        if let Some([day, clock]) = words.get(2 * self.width..) {
            row.time = Some(format!("{day} {clock}")).filter(|_| clock.contains(':'));
        }
        Some(row)
    }
}
