//! A command that runs another inside a container image, such as `apptainer exec --nv train.sif`.

use std::{
    collections::BTreeMap,
    fs::File,
    hash::{Hash, Hasher},
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

/// SIF and SquashFS files begin with the time of their making, and end with their tables.
const SAMPLED_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Launcher {
    /// The last is taken for the image. There is at least one.
    words: Vec<String>,
}

/// What a stack names inside its image.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InImage {
    /// With none, it is what the image's jobs get.
    pub(super) paths: Vec<PathBuf>,
    pub(super) env: BTreeMap<String, String>,
}

impl Launcher {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let words = shlex::split(text).ok_or("its launcher has an unclosed quote")?;
        (!words.is_empty())
            .then_some(Self { words })
            .ok_or("give the command, as in train=launcher:apptainer exec --nv /images/train.sif")
    }

    /// The program to run inside comes next.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command
    }

    pub fn program(&self) -> &str {
        &self.words[0]
    }

    /// It need not exist: Enroot knows containers by name.
    pub fn image(&self) -> &Path {
        self.words[self.words.len() - 1].as_ref()
    }

    /// Changes when the image is replaced. It reads no contents.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = Xxh3::new();
        let stamp = self.image().metadata().map(|it| (it.ino(), it.len(), it.modified().ok()));
        (self, stamp.ok()).hash(&mut hasher);
        hasher.finish()
    }

    /// The image's name. A file's comes with a digest that all its copies share: `train.sif+1a2b3c4d`.
    pub fn image_version(&self) -> String {
        let Ok(real) = self.image().canonicalize() else {
            return self.image().display().to_string();
        };
        let name = real.file_name().unwrap_or_default().display();
        match real.is_file().then(|| digest(&real).ok()).flatten() {
            Some(digest) => format!("{name}+{digest:08x}"),
            None => name.to_string(),
        }
    }
}

fn digest(path: &Path) -> io::Result<u32> {
    let (mut file, mut sample) = (File::open(path)?, Vec::new());
    let length = file.metadata()?.len();
    for start in [0, length.saturating_sub(SAMPLED_BYTES)] {
        file.seek(SeekFrom::Start(start))?;
        file.by_ref().take(SAMPLED_BYTES).read_to_end(&mut sample)?;
    }
    Ok(xxhash_rust::xxh3::xxh3_64_with_seed(&sample, length) as u32)
}
