//! The output of other benchmarks, as rows of our table. From there it is read like any other.

mod nccl;
mod superbench;

use std::{collections::VecDeque, sync::LazyLock};

use gpuvitals_model::{Class, Status};
use regex::bytes::Regex;

use super::{
    Error, Options, Result,
    column::{Column, Role},
    header::Header,
    lines::Lines,
    split::Cells,
};

gpuvitals_model::words! {
    pub enum Tool {
        NcclTests,
        Superbench,
    }
}

impl Tool {
    /// Whose output a file that starts like this seems to be.
    pub(super) fn recognise(start: &[u8]) -> Option<Self> {
        static SUPERBENCH: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?m)(^|[{,])\s*"[a-z][^"\s]*/[^"/]+"\s*:\s*-?[0-9]"#)
                .expect("a valid pattern")
        });
        static NCCL_TESTS: LazyLock<Regex> = LazyLock::new(|| {
            let text =
                r"# +nThread +[0-9]+ +nGpus|# +size +count +type .*busbw|: Test NCCL failure";
            Regex::new(&format!(r#"{text}|"(nccl_version|out_of_place)"\s*:\s*[0-9{{]"#))
                .expect("a valid pattern")
        });
        (NCCL_TESTS.is_match(start).then_some(Self::NcclTests))
            .or_else(|| SUPERBENCH.is_match(start).then_some(Self::Superbench))
    }
}

/// One result. What is empty is unknown.
#[derive(Clone, Debug, Default)]
struct ToolRow {
    line: u64,
    time: String,
    node: String,
    gpu: String,
    gpu_model: String,
    nccl: String,
    case: String,
    verdict: Verdict,
    seconds: Option<f64>,
    throughput: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
enum Verdict {
    #[default]
    Pass,
    Fail(Class, String),
    Unsupported(String),
    Skipped(String),
}

const COLUMNS: [&str; 12] = [
    "time",
    "node",
    "stack",
    "gpu",
    "gpu_model",
    "version.nccl",
    "case",
    "status",
    "class",
    "message",
    "seconds",
    "throughput",
];

/// What a parser has to say.
#[derive(Debug, Default)]
struct Parsed {
    rows: VecDeque<ToolRow>,
    remarks: Vec<String>,
}

impl Parsed {
    fn remark(&mut self, text: &str) {
        if self.remarks.iter().all(|known| known != text) {
            self.remarks.push(text.to_owned());
        }
    }
}

trait Parser {
    /// Reads on a little. False once the input is used up.
    fn advance(&mut self, lines: &mut Lines<'_>, parsed: &mut Parsed) -> Result<bool>;
}

pub(super) struct ToolRows {
    tool: Tool,
    parser: Option<Box<dyn Parser>>,
    parsed: Parsed,
    has_given: bool,
    is_time_set: bool,
    is_node_set: bool,
    /// For results that do not say when they were measured.
    file_time: Option<String>,
}

impl ToolRows {
    /// `start` is how the input begins.
    pub(super) fn new(tool: Tool, start: &[u8], options: &Options) -> Result<(Self, Header)> {
        let mut mapping = options.mapping.clone();
        let is_of_result = |role: &Role| {
            use Column::*;
            matches!(role, Role::Fixed(Status | Class | Seconds | Throughput))
                || (tool == Tool::Superbench && *role == Role::Fixed(Case))
        };
        if let Some(given) = mapping.values.iter().find(|it| is_of_result(&it.role)) {
            return Err(Error::File(format!(
                "{} comes from {tool}, and cannot be set",
                given.role
            )));
        }
        let parser = match tool {
            Tool::NcclTests => nccl::parser(start, mapping.value(Column::Case)),
            Tool::Superbench => Box::new(superbench::Summaries::default()),
        };
        mapping.values.retain(|it| it.role != Role::Fixed(Column::Case));
        let mut header = Header::new(&mapping);
        COLUMNS.iter().for_each(|name| _ = header.push(name));
        let rows = Self {
            tool,
            parser: Some(parser),
            parsed: Parsed::default(),
            has_given: false,
            is_time_set: mapping.value(Column::Time).is_some(),
            is_node_set: mapping.value(Column::Node).is_some(),
            file_time: options.modified.map(|time| time.to_string()),
        };
        Ok((rows, header))
    }

    pub(super) fn remarks(&self) -> &[String] {
        &self.parsed.remarks
    }

    pub(super) fn next_row(&mut self, lines: &mut Lines<'_>, cells: &mut Cells) -> Result<bool> {
        while let Some(parser) = self.parser.as_mut().filter(|_| self.parsed.rows.is_empty()) {
            if !parser.advance(lines, &mut self.parsed)? {
                self.parser = None;
            }
        }
        let Some(mut row) = self.parsed.rows.pop_front() else {
            let nothing = || Error::File(format!("it holds no results of {}", self.tool));
            return self.has_given.then_some(false).ok_or_else(nothing);
        };
        self.has_given = true;
        self.complete(&mut row)?;

        let (status, class, message) = match &row.verdict {
            Verdict::Pass => (Status::Pass, "", ""),
            Verdict::Fail(class, why) => (Status::Fail, class.into(), &**why),
            Verdict::Unsupported(why) => (Status::Unsupported, "", &**why),
            Verdict::Skipped(why) => (Status::Skipped, "", &**why),
        };
        let number = |number: Option<f64>| number.map(|it| it.to_string()).unwrap_or_default();
        // A stack of its own keeps its versions apart from those that an agent reports.
        let texts: [&str; COLUMNS.len()] = [
            &row.time,
            &row.node,
            self.tool.into(),
            &row.gpu,
            &row.gpu_model,
            &row.nccl,
            &row.case,
            status.into(),
            class,
            &message[..message.floor_char_boundary(1024)],
            &number(row.seconds),
            &number(row.throughput),
        ];
        cells.begin(row.line);
        texts.iter().for_each(|text| cells.push(text));
        Ok(true)
    }

    fn complete(&mut self, row: &mut ToolRow) -> Result<()> {
        let lacks = |what: &str| Error::Line { line: row.line, reason: what.into() };
        if row.node.is_empty() && !self.is_node_set {
            return Err(lacks("it does not say which node it is of; give --set node=NAME"));
        }
        if row.node == "localhost" && !self.is_node_set {
            self.parsed.remark("its node is called localhost; --set node=NAME gives the real name");
        }
        if row.time.is_empty() && !self.is_time_set {
            let time = self.file_time.clone();
            row.time =
                time.ok_or_else(|| lacks("it does not say when it ran; give --set time=TIME"))?;
            self.parsed.remark(&format!(
                "it does not say when it ran, so the file's modification time was taken, {}; \
                 --set time=TIME gives another",
                row.time
            ));
        }
        Ok(())
    }
}
