//! Remembers the hash of large weights, so that a later run need not read them all before it starts.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::shard::SETTLED;
use crate::{Error, Tensor};

pub(crate) struct KnownHashes<'a> {
    cache: &'a Path,
    /// Less is hashed too quickly to matter.
    least_bytes: usize,
    least_age: Duration,
}

impl<'a> KnownHashes<'a> {
    pub(crate) fn new(cache: &'a Path) -> Self {
        Self { cache, least_bytes: 64 << 20, least_age: SETTLED }
    }

    /// What `verify` gave for these tensors, if none of their files has been written or replaced since.
    pub(crate) fn get_or(
        &self,
        tensors: &BTreeMap<String, Tensor>,
        verify: impl FnOnce() -> Result<String, Error>,
    ) -> Result<String, Error> {
        let Some(key) = self.key(tensors) else { return verify() };
        let folder = self.cache.join("hashes");
        // The second line shows that the first is whole.
        let entry = |hash: &str| format!("{hash}\n{}\n", hex::encode(Sha256::digest(hash)));
        let saved = fs::read_to_string(folder.join(&key)).unwrap_or_default();
        if let Some(hash) = saved.lines().next().filter(|hash| entry(hash) == saved) {
            return Ok(hash.into());
        }
        let hash = verify()?;
        // Without a cache, the next run only starts later.
        _ = fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(key), entry(&hash)));
        Ok(hash)
    }

    fn key(&self, tensors: &BTreeMap<String, Tensor>) -> Option<String> {
        if tensors.values().map(Tensor::bytes).sum::<usize>() < self.least_bytes {
            return None;
        }
        let mut key = Sha256::new();
        for (name, tensor) in tensors {
            let place = tensor.in_file()?;
            let stamp = place.shard.stamp(self.least_age)?;
            key.update(format!("{name} {:?} {:?} {} {stamp}\n", tensor.stored(), tensor.shape(), place.offset));
        }
        Some(hex::encode(key.finalize()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Stored;
    use crate::shard::Shard;
    use crate::tensor::InFile;

    #[test]
    fn a_hash_is_known_until_its_file_or_its_entry_changes() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("weights");
        let least_age = Duration::from_millis(50);
        let write = |bytes: &str| (fs::write(&path, bytes).unwrap(), std::thread::sleep(2 * least_age));
        let hash = |least_age: Duration, fresh: &str| {
            let place = InFile { shard: Shard::new(&path, fs::File::open(&path).unwrap()), offset: 0 };
            let tensors = BTreeMap::from([("a".into(), Tensor::new("a".into(), place, Stored::F32, vec![1]))]);
            let known = KnownHashes { cache: folder.path(), least_bytes: 4, least_age };
            known.get_or(&tensors, || Ok(fresh.into())).unwrap()
        };
        write("1234");
        assert_eq!([hash(least_age, "a"), hash(least_age, "b"), hash(Duration::MAX, "c")], ["a", "a", "c"]);

        // As `cp -p` leaves it.
        let modified = path.metadata().unwrap().modified().unwrap();
        write("5678");
        fs::File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();
        std::thread::sleep(2 * least_age);
        assert_eq!([hash(least_age, "d"), hash(least_age, "e")], ["d", "d"]);

        for entry in folder.path().join("hashes").read_dir().unwrap() {
            fs::write(entry.unwrap().path(), "x\n").unwrap();
        }
        assert_eq!(hash(least_age, "f"), "f");
    }
}
