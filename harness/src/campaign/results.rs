//! A campaign's results, as JSON Lines: a header, and then each case as it ends.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::TryLockError;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fs_err::{self as fs, File};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{Case, Shard, Verdict};

const VERSION: u32 = 1;
/// How every results file starts.
const OPENING: &[u8] = br#"{"type":"campaign","#;

/// What the results are of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "campaign")]
pub struct Header {
    version: u32,
    /// The campaign's name.
    pub name: String,
    /// Equal for runs of the same file with the same options.
    digest: String,
    /// The kernel, as it was named.
    pub kernel: String,
    /// The seed of all that is random.
    pub seed: u64,
    /// The part of the campaign that this run has.
    pub shard: Shard,
    /// The causes of failures that do not fail the campaign.
    pub known: Vec<String>,
    /// The cases of that part.
    pub cases: Vec<Case>,
}

impl Header {
    /// A header that has no cases yet.
    pub(super) fn new(
        name: &str,
        digest: String,
        kernel: String,
        seed: u64,
        shard: Shard,
        known: &[String],
    ) -> Self {
        let (name, known) = (name.into(), known.into());
        Self { version: VERSION, name, digest, kernel, seed, shard, known, cases: Vec::new() }
    }
}

/// How a case ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "case")]
pub struct CaseResult {
    /// The case.
    pub rules: Case,
    /// How it went.
    pub verdict: Verdict,
    /// Those of its rules that never fired.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unfired: Vec<String>,
    /// The cause of a failure in a used guest that a fresh guest did not repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unconfirmed: Option<String>,
    /// How long it took, with confirming and shrinking.
    pub seconds: f64,
    /// Unless it passed.
    #[serde(flatten)]
    pub failure: Option<Failure>,
}

/// Why a case failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// What equal failures have in common.
    pub cause: String,
    /// The fewest of the case's rules that fail so.
    pub fewest_rules: Case,
    /// A shell's command line that runs them.
    pub reproduce: String,
    /// The steps' output, the findings and the kernel's log.
    pub log: String,
}

/// The results of a run, or of several shards.
#[derive(Clone, Debug)]
pub struct Results {
    /// What they are of.
    pub header: Header,
    /// The cases that have ended, in no particular order.
    pub cases: Vec<CaseResult>,
}

fn line(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

/// The bytes up to the last newline. A kill or a full disk can leave half a line after it.
fn whole_lines(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1)]
}

/// Whether the file holds nothing, or no more than a part of its header.
fn is_unbegun(bytes: &[u8]) -> bool {
    whole_lines(bytes).is_empty() && (bytes.starts_with(OPENING) || OPENING.starts_with(bytes))
}

impl Results {
    /// Reads a results file.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&fs::read(path)?).with_context(|| path.display().to_string())
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        const FOREIGN: &str = "this is not a file of a campaign's results";
        let mut lines = whole_lines(bytes).split_inclusive(|&byte| byte == b'\n');
        let first = lines.next().context(FOREIGN)?;
        let Versioned { version } = serde_json::from_slice(first).context(FOREIGN)?;
        ensure!(version == VERSION, "this cxemu reads results of version {VERSION}, not {version}");
        let header = serde_json::from_slice(first).context(FOREIGN)?;
        let case =
            |(line, number)| serde_json::from_slice(line).with_context(|| format!("line {number}"));
        Ok(Self { header, cases: lines.zip(2..).map(case).collect::<Result<_>>()? })
    }

    /// The cases that have not ended.
    pub fn missing(&self) -> Vec<Case> {
        let ended: HashSet<_> = self.cases.iter().map(|result| &result.rules).collect();
        self.header.cases.iter().filter(|case| !ended.contains(case)).cloned().collect()
    }

    /// Joins the results of all shards of a campaign.
    pub fn merge(files: &[PathBuf]) -> Result<Self> {
        let mut parts = files.iter().map(|path| anyhow::Ok((path, Self::read(path)?)));
        let (first_path, first) = parts.next().context("there are no results to merge")??;
        let (model, mut shards) = (first.header.clone(), BTreeMap::new());
        for part in [Ok((first_path, first))].into_iter().chain(parts) {
            let (path, results) = part?;
            let (name, Header { digest, shard, .. }) = (path.display(), &results.header);
            ensure!(
                (digest, shard.count) == (&model.digest, model.shard.count),
                "{name} and {} come from different files, options or numbers of shards",
                first_path.display()
            );
            let (shard, missing) = (*shard, results.missing().len());
            ensure!(
                missing == 0,
                "{name} lacks {missing} of its cases: run shard {shard} again to finish it"
            );
            ensure!(shards.insert(shard.number, results).is_none(), "{name} repeats shard {shard}");
        }
        if let Some(number) = (1..=model.shard.count).find(|number| !shards.contains_key(number)) {
            bail!("shard {} is missing", Shard { number, ..model.shard });
        }
        let mut cases: Vec<_> = shards.into_values().flat_map(|results| results.cases).collect();
        cases.sort_by(|a, b| a.rules.cmp(&b.rules));
        let planned: BTreeSet<_> = cases.iter().map(|result| result.rules.clone()).collect();
        let header = Header { shard: Shard::WHOLE, cases: Vec::from_iter(planned), ..model };
        Ok(Self { header, cases })
    }

    /// Writes a results file. If that fails, a file that was there stays as it is.
    pub fn write(&self, path: &Path) -> Result<()> {
        let lines = [line(&self.header)].into_iter().chain(self.cases.iter().map(line));
        let bytes = lines.collect::<Result<Vec<_>>>()?.concat();
        let Some(old) = path.symlink_metadata().ok().filter(|old| old.is_file()) else {
            return Ok(fs::write(path, bytes)?);
        };
        let replace = || {
            let (mut new, name) = NamedTempFile::new_in(path.with_file_name("."))?.into_parts();
            new.set_permissions(old.permissions())?;
            new.write_all(&bytes)?;
            new.sync_data()?;
            anyhow::Ok(name.persist(path)?)
        };
        replace().with_context(|| format!("cannot write {}", path.display()))
    }
}

/// The results file of a run that is under way.
pub(super) struct Journal {
    file: File,
    /// The length of the file's whole lines.
    stored: u64,
    /// What an unfinished run with the same header has left.
    pub unfinished: Option<Results>,
}

impl Journal {
    /// Opens and locks the file. It may hold finished results, which are replaced later; those of
    /// another unfinished run only if `restart`.
    pub fn open(path: &Path, header: &Header, restart: bool) -> Result<Self> {
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        match file.file().try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another campaign is writing {}", path.display())
            }
            locked => locked.with_context(|| format!("cannot lock {}", path.display()))?,
        }
        ensure!(file.metadata()?.is_file(), "{} is not an ordinary file", path.display());
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let earlier = (!is_unbegun(&bytes) && !restart).then(|| Results::parse(&bytes)).transpose();
        let earlier =
            earlier.with_context(|| format!("{} (--restart overwrites it)", path.display()))?;
        let unfinished = earlier.filter(|results| !results.missing().is_empty());
        if let Some(Results { header: old, .. }) = &unfinished {
            ensure!(
                (&old.digest, old.shard) == (&header.digest, header.shard),
                "{} holds an unfinished run of another file or other options: give another \
                 --results, or --restart to discard it",
                path.display()
            );
        }
        Ok(Self { file, stored: whole_lines(&bytes).len() as u64, unfinished })
    }

    /// Empties the file and writes its header.
    pub fn begin(&mut self, header: &Header) -> Result<()> {
        self.stored = 0;
        self.append(header)
    }

    /// Puts a line on the disk, in place of any half line that a failed write has left.
    pub fn append(&mut self, value: &impl Serialize) -> Result<()> {
        let line = line(value)?;
        if self.file.metadata()?.len() > self.stored {
            self.file.set_len(self.stored)?;
        }
        self.file.write_all(&line)?;
        self.file.sync_data()?;
        self.stored += line.len() as u64;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As version 1 wrote it, and cut in its last line.
    const STORED: &str = r#"{"type":"campaign","version":1,"name":"n","digest":"d","kernel":"latest","seed":1,"shard":{"number":1,"count":1},"known":[],"cases":[["a"],["b","c"],["d"]]}
{"type":"case","rules":["a"],"verdict":"passed","seconds":1.0}
{"type":"case","rules":["b","c"],"verdict":"oops","seconds":2.5,"cause":"x","fewest_rules":["c"],"reproduce":"r","log":"l"}
{"type":"case","rules":["d"],"verd"#;

    fn stored(folder: &Path, name: &str, text: &str) -> PathBuf {
        fs::write(folder.join(name), text).unwrap();
        folder.join(name)
    }

    #[test]
    fn a_killed_run_keeps_its_whole_lines_and_goes_on_after_them() {
        let folder = tempfile::tempdir().unwrap();
        let path = stored(folder.path(), "r", STORED);
        let header = Results::read(&path).unwrap().header;
        let mut journal = Journal::open(&path, &header, false).unwrap();
        assert!(Journal::open(&path, &header, false).is_err());
        let earlier = journal.unfinished.take().unwrap();
        assert_eq!(earlier.missing(), [Case(vec!["d".into()])]);
        assert_eq!(earlier.cases[1].failure.as_ref().unwrap().fewest_rules.0, ["c"]);

        journal
            .append(&CaseResult { rules: earlier.missing().remove(0), ..earlier.cases[0].clone() })
            .unwrap();
        drop(journal);
        assert_eq!(Results::read(&path).unwrap().cases.len(), 3);
        assert!(Journal::open(&path, &header, false).unwrap().unfinished.is_none());
    }

    #[test]
    fn a_full_disk_is_named_and_spoils_no_result() {
        let folder = tempfile::tempdir().unwrap();
        let Results { header, cases } = Results::parse(STORED.as_bytes()).unwrap();
        // The disk was full already when an earlier run wrote its header.
        let path = stored(folder.path(), "r", &STORED[..50]);
        let mut journal = Journal::open(&path, &header, false).unwrap();
        journal.begin(&header).and_then(|()| journal.append(&cases[0])).unwrap();

        let full = File::options().append(true).open("/dev/full").unwrap();
        let mut disk = std::mem::replace(&mut journal.file, full);
        let error = journal.append(&cases[1]).unwrap_err().to_string();
        assert!(error.contains("/dev/full") && error.contains("No space left"), "{error}");
        // It took a part of the line, and has room again when another job ends its case.
        disk.write_all(br#"{"type":"ca"#).unwrap();
        journal.file = disk;
        journal.append(&cases[1]).unwrap();
        assert_eq!(Results::read(&path).unwrap().cases, cases);
    }

    #[test]
    fn another_runs_work_and_a_foreign_file_are_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let header = Results::parse(STORED.as_bytes()).unwrap().header;
        for (text, cause) in [
            (STORED.replace(r#""d","kernel""#, r#""e","kernel""#), "unfinished run of another"),
            (STORED.replace(r#""version":1"#, r#""version":2"#), "version 1, not 2"),
            ("notes\n".into(), "not a file of a campaign's results"),
            ("notes".into(), "not a file of a campaign's results"),
        ] {
            let path = stored(folder.path(), "r", &text);
            let error = Journal::open(&path, &header, false).err().unwrap();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
            assert_eq!(fs::read_to_string(&path).unwrap(), text);
        }
    }

    #[test]
    fn only_a_whole_set_of_finished_shards_merges() {
        let folder = tempfile::tempdir().unwrap();
        let shard = |name, number: u32, text: &str| {
            let place = format!(r#""number":{number},"count":2"#);
            stored(folder.path(), name, &text.replace(r#""number":1,"count":1"#, &place))
        };
        let finished = STORED.replace(r#",["d"]]"#, "]");
        let (first, unfinished) = (shard("a", 1, &finished), shard("b", 2, STORED));
        let foreign = shard("c", 2, &finished.replace(r#""d","kernel""#, r#""e","kernel""#));
        for (files, cause) in [
            (vec![first.clone()], "shard 2/2 is missing"),
            (vec![first.clone(), first.clone()], "repeats shard 1/2"),
            (vec![first.clone(), unfinished], "lacks 1 of its cases"),
            (vec![first, foreign], "different files"),
        ] {
            let error = Results::merge(&files).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
