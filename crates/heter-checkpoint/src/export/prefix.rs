//! The names of an export's files, and its manifest.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::disk::{folder_of, names_in};
use crate::folder::Lock;
use crate::json::{self, Metadata};
use crate::manifest::check_file_names;
use crate::open_file::OpenFile;
use crate::tensor_file::FileSum;

/// The base name for a prefix that is a folder, as Paddle documents it.
const DEFAULT_BASE: &str = "saved_parameters";
const MANIFEST_FORMAT: &str = "heter-ps export";

/// The file format of an export.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Format {
    /// `PREFIX_dist<rank>.safetensors`.
    #[default]
    Safetensors,
    /// `PREFIX_dist<rank>.pdparams` and `.pdattr`.
    Paddle,
}

impl Format {
    const ALL: [Self; 2] = [Self::Safetensors, Self::Paddle];

    /// The extension of the files that hold values, then those of the files that go with them.
    pub(super) fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::Safetensors => &["safetensors"],
            Self::Paddle => &["pdparams", "pdattr", "pdattrs"],
        }
    }
}

/// Lists an export's files with their checksums. Its rename commits the export.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ExportManifest {
    pub(super) id: String,
    pub(super) metadata: Metadata,
    pub(super) files: Vec<FileSum>,
}

impl ExportManifest {
    pub(super) fn encode(&self) -> Result<Vec<u8>> {
        json::encode(MANIFEST_FORMAT, self)
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.files.iter().map(|file| file.name.clone()).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Prefix {
    pub(super) folder: PathBuf,
    pub(super) base: String,
    pub(super) format: Format,
}

impl Prefix {
    /// A path that ends in a separator is a folder.
    pub(super) fn new(path: &Path, format: Format) -> Result<Self> {
        let is_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let (folder, base) = match path.file_name().filter(|_| !is_folder) {
            None => (path, Some(DEFAULT_BASE)),
            Some(base) => (folder_of(path), base.to_str()),
        };
        match base.filter(|_| !folder.as_os_str().is_empty()) {
            Some(base) => Ok(Self { folder: folder.into(), base: base.into(), format }),
            None => Err(invalid!("'{}' cannot be the prefix of an export", path.display())),
        }
    }

    /// The export that `path` is the prefix of, or a file of, or the only one in.
    pub(super) fn find(path: &Path) -> Result<Option<Self>> {
        let given = Self::new(path, Format::default())?;
        let beside = Self::all_in(&given.folder)?;
        let named =
            Self::of_file(&given.folder, &given.base).filter(|prefix| beside.contains(prefix));
        if let Some(found) = beside.into_iter().find(|prefix| prefix.base == given.base).or(named) {
            return Ok(Some(found));
        }
        let inside = Self::all_in(path)?;
        let bases: BTreeSet<_> = inside.iter().map(|prefix| &prefix.base).collect();
        if bases.len() > 1 {
            return Err(malformed!(
                path,
                "several exports here; name the prefix of one of {bases:?}"
            ));
        }
        Ok(inside.into_iter().next())
    }

    fn all_in(folder: &Path) -> Result<BTreeSet<Self>> {
        let names = names_in(folder)?;
        let visible = names.iter().filter(|name| !name.starts_with("._"));
        Ok(visible.filter_map(|name| Self::of_file(folder, name)).collect())
    }

    fn of_file(folder: &Path, name: &str) -> Option<Self> {
        Format::ALL.into_iter().find_map(|format| {
            let extension = format.extensions()[0];
            let base = name.strip_suffix(&format!(".{extension}.json")).or_else(|| {
                let (base, _, found) = split_name(name)?;
                (found == extension).then_some(base)
            })?;
            Some(Self { folder: folder.into(), base: base.into(), format })
        })
    }

    pub(super) fn path(&self) -> PathBuf {
        self.folder.join(&self.base)
    }

    /// Paddle takes files in the text order of their names, so all ranks get as many digits.
    pub(super) fn file_name(&self, rank: usize, ranks: usize, extension: &str) -> String {
        let digits = (ranks - 1).to_string().len();
        format!("{}_dist{rank:0digits$}.{extension}", self.base)
    }

    /// The rank and extension of `name`, if it is one of this export's tensor or attribute files.
    pub(super) fn parse<'a>(&self, name: &'a str) -> Option<(usize, &'a str)> {
        let (base, rank, extension) = split_name(name)?;
        (base == self.base && self.format.extensions().contains(&extension))
            .then_some((rank, extension))
    }

    pub(super) fn manifest_name(&self) -> String {
        format!("{}.{}.json", self.base, self.format.extensions()[0])
    }

    /// How the hidden names of this export's lock and unfinished files start.
    pub(super) fn hidden(&self, what: &str) -> String {
        format!(".{}.{}.{what}", self.base, self.format.extensions()[0])
    }

    /// The right to write this export.
    pub(super) fn lock(&self) -> Result<Lock> {
        Lock::writer(&self.folder.join(self.hidden("lock")))
    }

    /// Where the file `name` of the export `id` lies until it gets that name. Paddle passes it over.
    pub(super) fn partial(&self, id: &str, name: &str) -> String {
        let rest = name.strip_prefix(&self.base).unwrap_or(name).replace(['_', '.'], "-");
        format!("{}{}{rest}", self.hidden("partial-"), id.replace('/', "-"))
    }

    /// The export that the file `name` in `folder` is a [partial](Self::partial) one of.
    pub(super) fn of_partial(folder: &Path, name: &str) -> Option<Self> {
        Format::ALL.into_iter().find_map(|format| {
            let marker = format!(".{}.partial-", format.extensions()[0]);
            let (base, _) = name.strip_prefix('.')?.rsplit_once(&marker)?;
            Some(Self { folder: folder.into(), base: base.into(), format })
        })
    }

    /// Opens the file `name` of the export that `manifest` describes, under whichever name it has.
    pub(super) fn open(&self, manifest: Option<&ExportManifest>, name: &str) -> Result<OpenFile> {
        let open = |name: &str| OpenFile::open(self.folder.join(name));
        let partial = manifest.and_then(|manifest| open(&self.partial(&manifest.id, name)).ok());
        partial.map_or_else(|| open(name), Ok)
    }

    /// The manifest, which exports that Paddle wrote lack.
    pub(super) fn manifest(&self) -> Result<Option<ExportManifest>> {
        let path = self.folder.join(self.manifest_name());
        if !path.exists() {
            return Ok(None);
        }
        let manifest: ExportManifest = json::read(MANIFEST_FORMAT, &OpenFile::open(path.clone())?)?;
        check_file_names(manifest.files.iter().map(|file| &*file.name))
            .map_err(|why| malformed!(&path, "{why}"))?;
        Ok(Some(manifest))
    }
}

fn split_name(name: &str) -> Option<(&str, usize, &str)> {
    let (base, rest) = name.rsplit_once("_dist")?;
    let (rank, extension) = rest.split_once('.')?;
    Some((base, rank.parse().ok()?, extension))
}
