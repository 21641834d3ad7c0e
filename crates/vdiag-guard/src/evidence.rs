//! The journal, and the saved requests. Only their owner can read them, and neither grows without end.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use vdiag_probe::RequestBody;
use vdiag_record::guard::Incident;

use crate::limits;

const JOURNAL: &str = "journal.jsonl";
const OLD_JOURNAL: &str = "journal.previous.jsonl";

pub(crate) struct Evidence {
    out: PathBuf,
    /// The size of each saved request, by its incident's number. Those of earlier runs count too.
    saved: BTreeMap<u64, u64>,
    most_bytes: u64,
    last_number: u64,
}

fn file_of(number: u64) -> String {
    format!("incidents/request-{number:06}.json")
}

impl Evidence {
    pub(crate) fn open(out: &Path, most_bytes: u64) -> io::Result<Self> {
        vdiag_system::create_private_folder(&out.join("incidents"))?;
        let mut saved = BTreeMap::new();
        for entry in out.join("incidents").read_dir()? {
            let entry = entry?;
            let number = entry.file_name().to_string_lossy().trim_matches(|c: char| !c.is_ascii_digit()).parse();
            if let Some(number) = number.ok().filter(|&number| out.join(file_of(number)) == entry.path()) {
                saved.insert(number, entry.metadata()?.len());
            }
        }
        let journal = fs::read_to_string(out.join(JOURNAL)).unwrap_or_default();
        let last = journal.lines().rev().find_map(|line| serde_json::from_str::<Incident>(line).ok());
        let last_number = saved.keys().copied().chain(last.map(|incident| incident.number)).max().unwrap_or(0);
        Ok(Self { out: out.into(), saved, most_bytes, last_number })
    }

    /// Gives `incident` its number and its file. The journal gets its line even if `request` cannot be saved.
    pub(crate) fn keep(&mut self, incident: &mut Incident, request: Option<&str>) -> io::Result<()> {
        self.last_number = self.last_number.saturating_add(1);
        incident.number = self.last_number;
        let saved = request
            .map(|request| self.save(incident.number, &RequestBody::with_its_route(request.into(), &incident.route)))
            .transpose();
        if let Ok(Some(file)) = &saved {
            incident.file = Some(file.clone());
        }
        self.append(incident).and(saved.map(drop))
    }

    /// The oldest make room.
    fn save(&mut self, number: u64, request: &str) -> io::Result<String> {
        let size = request.len() as u64;
        let room = self.most_bytes.checked_sub(size).ok_or(io::Error::other("the request is larger than --keep"))?;
        let mut taken: u64 = self.saved.values().sum();
        while taken > room
            && let Some((oldest, size)) = self.saved.pop_first()
        {
            // Its owner may have taken it away.
            _ = fs::remove_file(self.out.join(file_of(oldest)));
            taken -= size;
        }
        // A temporary file is its owner's alone.
        let mut file = tempfile::NamedTempFile::new_in(self.out.join("incidents"))?;
        file.write_all(request.as_bytes())?;
        file.persist(self.out.join(file_of(number)))?;
        self.saved.insert(number, size);
        Ok(file_of(number))
    }

    fn append(&self, incident: &Incident) -> io::Result<()> {
        let path = self.out.join(JOURNAL);
        if path.metadata().is_ok_and(|journal| journal.len() > limits::JOURNAL_BYTES) {
            fs::rename(&path, self.out.join(OLD_JOURNAL))?;
        }
        vdiag_system::append_privately(&path)?.write_all((serde_json::to_string(incident)? + "\n").as_bytes())
    }
}
