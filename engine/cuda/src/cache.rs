//! The on-disk cache of compiled kernels.
//!
//! An entry holds a checksum, its full key and the value, so neither a corrupt file nor a hash
//! collision can return wrong code.

use std::env::{home_dir, var_os};
use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::path::PathBuf;

const EXTENSION: &str = "kernels";
const LIMIT_BYTES: u64 = 256 << 20;

pub struct KernelCache {
    directory: PathBuf,
    /// The size above which the oldest entries are evicted.
    limit_bytes: u64,
}

impl KernelCache {
    pub fn for_current_user() -> Option<Self> {
        let xdg_cache_home = var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|root| root.is_absolute());
        let root = xdg_cache_home.or_else(|| Some(home_dir()?.join(".cache")))?;
        Some(Self {
            directory: root.join("thunkscope/cuda"),
            limit_bytes: LIMIT_BYTES,
        })
    }

    fn get_entry_path(&self, key: &str) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        hasher.write(key.as_bytes());
        self.directory
            .join(format!("{:016x}.{EXTENSION}", hasher.finish()))
    }

    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        let file = fs::read(self.get_entry_path(key)).ok()?;
        let (checksum, entry) = file.split_first_chunk()?;
        let value = entry.strip_prefix(key.as_bytes())?.strip_prefix(b"\0")?;
        (crc32fast::hash(entry).to_le_bytes() == *checksum).then(|| value.to_vec())
    }

    pub fn put(&self, key: &str, value: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.directory)?;
        let entry = [key.as_bytes(), b"\0", value].concat();
        self.evict_oldest(entry.len() as u64)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        file.write_all(&crc32fast::hash(&entry).to_le_bytes())?;
        file.write_all(&entry)?;
        file.persist(self.get_entry_path(key))?;
        Ok(())
    }

    fn evict_oldest(&self, mut total_bytes: u64) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let (path, metadata) = (entry.path(), entry.metadata().ok()?);
            (path.extension()? == EXTENSION).then_some((
                metadata.modified().ok()?,
                metadata.len(),
                path,
            ))
        };
        let mut entries: Vec<_> = self
            .directory
            .read_dir()?
            .flatten()
            .filter_map(describe)
            .collect();
        entries.sort();
        for (_, bytes, path) in entries.into_iter().rev() {
            total_bytes += bytes;
            if total_bytes > self.limit_bytes {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn corrupt_entry_is_a_cache_miss() {
        let directory = tempfile::tempdir().unwrap();
        let cache = KernelCache {
            directory: directory.path().join("new"),
            limit_bytes: LIMIT_BYTES,
        };
        cache.put("key", b"value").unwrap();
        assert_eq!(
            (cache.get("key").as_deref(), cache.get("ke")),
            (Some(&b"value"[..]), None)
        );
        let file = fs::read(cache.get_entry_path("key")).unwrap();
        for length in 0..file.len() {
            fs::write(cache.get_entry_path("key"), &file[..length]).unwrap();
            assert_eq!(cache.get("key"), None);
        }
    }

    #[test]
    fn eviction_removes_only_cache_entries() {
        let directory = tempfile::tempdir().unwrap();
        let cache = KernelCache {
            directory: directory.path().into(),
            limit_bytes: 150,
        };
        fs::write(directory.path().join("notes.txt"), [0; 200]).unwrap();
        cache.put("first", &[1; 100]).unwrap();
        cache.put("second", &[2; 100]).unwrap();
        assert!(cache.get("first").is_none() && cache.get("second").is_some());
        assert!(directory.path().join("notes.txt").exists());
    }
}
