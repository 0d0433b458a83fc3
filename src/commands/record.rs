//! `record`: runs a job, and writes the library calls that it makes as a suite.

use std::{
    ffi::OsString,
    fs::{self, File, Permissions},
    io::{self, BufReader, Write},
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    path::{Path, PathBuf},
    process::{self, Command, ExitStatus},
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, bail};
use gpuvitals_model::SuiteFile;
use gpuvitals_record::{LogFolder, Recording, Relay, Tally};
use tempfile::NamedTempFile;

use crate::{
    exit::{self, Exit},
    input::EncodingArgs,
    settings::period,
};

const POLL: Duration = Duration::from_millis(20);

#[derive(Debug, clap::Args)]
#[command(
    after_help = "The job's output, signals and exit code are passed on. Test the suite with \
    `gpuvitals check --suite FILE`."
)]
pub(crate) struct Args {
    /// Where to write the suite
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// Write the suite after this long, and let the job run on
    #[arg(long = "for", value_name = "DURATION", value_parser = period, conflicts_with = "logs")]
    listen_for: Option<Duration>,
    /// Read a saved log of cuBLASLt or cuDNN instead, or standard input with -. May be repeated
    #[arg(long = "log", value_name = "FILE", num_args = 1.., conflicts_with = "command")]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    encoding: EncodingArgs,
    /// The job
    #[arg(value_name = "COMMAND", last = true, required_unless_present = "logs")]
    command: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Exit> {
    // Finding out after the job would waste it.
    draft_for(&args.output)?;
    let output = Output { path: &args.output, modified: modified(&args.output) };
    let [program, arguments @ ..] = &args.command[..] else {
        return output.write(read_logs(args)?).map(|()| Exit::Fine);
    };
    let status = follow(Command::new(program).args(arguments), args, &output)?;
    if let Some(signal) = status.signal() {
        signal_hook::low_level::emulate_default_handler(signal).ok();
    }
    process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}

fn read_logs(args: &Args) -> anyhow::Result<Tally> {
    let mut tally = Tally::default();
    for path in &args.logs {
        let source = if path == "-" { "/dev/stdin".as_ref() } else { path.as_path() };
        if source
            .canonicalize()
            .is_ok_and(|it| args.output.canonicalize().is_ok_and(|out| out == it))
        {
            bail!("--output would replace the log {}", path.display());
        }
        let is_a_log = File::open(source)
            .and_then(|file| tally.read(BufReader::new(args.encoding.decode(file))))
            .with_context(|| format!("cannot read {}", path.display()))?;
        if !is_a_log {
            bail!(
                "{} has no line of cuBLASLt or cuDNN. Logs must be plain text. Leave out that of \
                 cuBLAS itself: its products are in cuBLASLt's",
                path.display()
            );
        }
    }
    Ok(tally)
}

/// Once the job has started, nothing that goes wrong here may disturb it.
fn follow(command: &mut Command, args: &Args, output: &Output<'_>) -> anyhow::Result<ExitStatus> {
    let mut logs = LogFolder::create()
        .context("cannot keep the logs in TMPDIR, which must be a local folder")?;
    logs.attach(command);
    let mut job = command
        .spawn()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let mut relay = Relay::start().map_err(|error| exit::report(&error.into())).ok();
    let (start, mut tally) = (Instant::now(), Some(Tally::default()));
    loop {
        let status = job.try_wait()?;
        if let (Some(relay), None) = (&mut relay, status) {
            relay.pass_on(&job);
        }
        logs.drain(tally.as_mut());
        let is_over =
            status.is_some() || args.listen_for.is_some_and(|limit| start.elapsed() >= limit);
        if let Some(Err(error)) = tally.take_if(|_| is_over).map(|tally| output.write(tally)) {
            exit::report(&error);
        }
        match status {
            Some(status) => return Ok(status),
            None => thread::sleep(POLL),
        }
    }
}

struct Output<'a> {
    path: &'a Path,
    /// At the start. If that has changed by the end, another rank of the job has written it.
    modified: Option<SystemTime>,
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|file| file.modified()).ok()
}

impl Output<'_> {
    fn write(&self, tally: Tally) -> anyhow::Result<()> {
        let (output, mut recording) = (self.path, Recording::from(tally));
        // The job's standard error may have been closed.
        recording.notes().iter().for_each(|note| drop(writeln!(io::stderr(), "gpuvitals: {note}")));
        if recording.suite.entries.is_empty() {
            bail!(
                "{} was not written, as no call was logged that a case can express. The logs must be plain text, \
             and a job must run on this machine and see TMPDIR and the variables CUBLASLT_LOG_* and CUDNN_LOG*",
                output.display()
            );
        }
        // Not every file system has locks.
        let folder = File::open(std::path::absolute(output)?.with_file_name(""));
        folder.as_ref().map(File::lock).ok();
        let theirs = fs::read_to_string(output).ok().filter(|_| modified(output) != self.modified);
        if let Some(Ok(theirs)) = theirs.map(|it| SuiteFile::parse("", &it)) {
            recording.suite.join(theirs);
        }
        let mut draft = draft_for(output)?;
        (draft.write_all(recording.to_string().as_bytes()))
            .and_then(|()| Ok(draft.persist(output).map(drop)?))
            .with_context(|| format!("cannot write {}", output.display()))
    }
}

fn draft_for(output: &Path) -> anyhow::Result<NamedTempFile> {
    let cannot = || format!("cannot write {}", output.display());
    anyhow::ensure!(output.is_file() || !output.exists(), "{}: it is not a file", cannot());
    let folder = std::path::absolute(output).with_context(cannot)?.with_file_name("");
    tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
        .with_context(cannot)
}
