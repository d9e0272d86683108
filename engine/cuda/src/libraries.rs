//! Finds NVIDIA's libraries and checks that their versions are compatible.
//!
//! cudarc opens a library by name and panics if it, or a function in it, is missing. So nothing
//! calls cudarc until that library's `load_*` function has succeeded.

use std::env::var_os;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, OnceLock};

use cudarc::cublas::sys as cublas;
use cudarc::driver::sys as cuda;
use cudarc::nvrtc::sys as nvrtc;
use libloading::Library;
use thunkscope_backend::{DeviceError, DeviceResult};

/// The major versions of CUDA that cudarc looks for, newest first.
const MAJOR_VERSIONS: [i32; 2] = [13, 12];
const MIN_MAJOR_VERSION: i32 = MAJOR_VERSIONS[1];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub major: i32,
    pub minor: i32,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// A library that is loaded and usable.
#[derive(Clone, Debug)]
pub struct LoadedLibrary {
    /// For the driver, the newest CUDA that it supports.
    pub version: Version,
    /// The library's directory, if it is not on the system's library path.
    pub directory: Option<PathBuf>,
}

pub fn load_driver() -> DeviceResult<LoadedLibrary> {
    static LOADED: LazyLock<DeviceResult<LoadedLibrary>> = LazyLock::new(|| {
        // SAFETY: the driver's initialisers have no preconditions.
        if !unsafe { cuda::is_culib_present() } {
            return Err(DeviceError::Other(
                "NVIDIA's driver (libcuda.so.1) was not found: install it from nvidia.com/drivers or your \
                 distribution, or in a container pass `--gpus all`"
                    .into(),
            ));
        }

        // SAFETY: the library is present.
        require_symbol(unsafe { cuda::culib() }, "the driver", "cuDriverGetVersion")?;
        let encoded_version = crate::driver::get_version()?;
        let version = Version {
            major: encoded_version / 1000,
            minor: encoded_version % 1000 / 10,
        };
        if version.major < MIN_MAJOR_VERSION {
            return Err(DeviceError::Other(format!(
                "NVIDIA's driver is too old: it supports CUDA {version} and {MIN_MAJOR_VERSION}.0 is needed; install driver 525 or newer"
            )));
        }
        Ok(LoadedLibrary {
            version,
            directory: None,
        })
    });
    LOADED.clone()
}

/// A library of the CUDA toolkit.
struct ToolkitLibrary {
    display_name: &'static str,
    stem: &'static str,
    /// The stem of a dependency that the library opens by name, and which must therefore be loaded
    /// first.
    dependency_stem: &'static str,
    package: &'static str,
    is_present: unsafe fn() -> bool,
    get_library: unsafe fn() -> &'static Library,
    version_function: &'static str,
    get_version: unsafe fn() -> Version,
}

pub fn load_nvrtc(driver: Option<Version>) -> DeviceResult<LoadedLibrary> {
    static LOADED: OnceLock<DeviceResult<LoadedLibrary>> = OnceLock::new();
    let toolkit_library = ToolkitLibrary {
        display_name: "NVRTC",
        stem: "nvrtc",
        dependency_stem: "nvrtc-builtins",
        package: "nvidia-cuda-nvrtc",
        is_present: nvrtc::is_culib_present,
        get_library: nvrtc::culib,
        version_function: "nvrtcVersion",
        get_version: || {
            let (mut major, mut minor) = (0, 0);
            // SAFETY: the caller has found the function, which writes two integers.
            let _ = unsafe { nvrtc::nvrtcVersion(&mut major, &mut minor) };
            Version { major, minor }
        },
    };
    LOADED.get_or_init(|| toolkit_library.load(driver)).clone()
}

pub fn load_cublas(driver: Option<Version>) -> DeviceResult<LoadedLibrary> {
    static LOADED: OnceLock<DeviceResult<LoadedLibrary>> = OnceLock::new();
    let toolkit_library = ToolkitLibrary {
        display_name: "cuBLAS",
        stem: "cublas",
        dependency_stem: "cublasLt",
        package: "nvidia-cublas",
        is_present: cublas::is_culib_present,
        get_library: cublas::culib,
        version_function: "cublasGetProperty",
        get_version: || {
            use cublas::libraryPropertyType::{MAJOR_VERSION, MINOR_VERSION};
            let [major, minor] = [MAJOR_VERSION, MINOR_VERSION].map(|property| {
                let mut value = 0;
                // SAFETY: the caller has found the function, which writes one integer.
                let _ = unsafe { cublas::cublasGetProperty(property, &mut value) };
                value
            });
            Version { major, minor }
        },
    };
    LOADED.get_or_init(|| toolkit_library.load(driver)).clone()
}

impl ToolkitLibrary {
    fn load(&self, driver: Option<Version>) -> DeviceResult<LoadedLibrary> {
        // Code from a toolkit runs only on a driver of its major version or a later one.
        let max_major = driver.map_or(MAJOR_VERSIONS[0], |driver| {
            driver.major.min(MAJOR_VERSIONS[0])
        });
        let Self {
            display_name: title,
            stem,
            package,
            ..
        } = self;
        let install_command = match max_major {
            12 => format!("`pip install {package}-cu12`"),
            _ => format!("`pip install '{package}=={max_major}.*'`"),
        };
        // SAFETY: the library's initialisers have no preconditions.
        let is_present = || unsafe { (self.is_present)() };
        let is_on_path = is_present();
        let directory = if is_on_path {
            None
        } else {
            self.open_from_search_directories(max_major)?
        };
        if !is_on_path && !is_present() {
            return Err(DeviceError::Other(format!(
                "{title} (lib{stem}.so.{max_major}) was not found: run {install_command} in the active Python environment, or set CUDA_HOME to a CUDA toolkit"
            )));
        }
        // SAFETY: the library is present.
        let library = unsafe { (self.get_library)() };
        require_symbol(library, title, self.version_function)?;
        // SAFETY: `require_symbol` has found the function that this calls.
        let version = unsafe { (self.get_version)() };
        if !(MIN_MAJOR_VERSION..=max_major).contains(&version.major) {
            let problem = if version.major < MIN_MAJOR_VERSION {
                "too old"
            } else {
                "too new for the driver"
            };
            return Err(DeviceError::Other(format!(
                "{title} {version} on the library path is {problem}: remove it from that path and run {install_command}"
            )));
        }
        Ok(LoadedLibrary { version, directory })
    }

    /// Opens the library by its full path, after which cudarc finds it by name. Returns its
    /// directory.
    fn open_from_search_directories(&self, max_major: i32) -> DeviceResult<Option<PathBuf>> {
        for major in MAJOR_VERSIONS
            .into_iter()
            .filter(|&major| major <= max_major)
        {
            let file = format!("lib{}.so.{major}", self.stem);
            let Some(directory) = SEARCH_DIRECTORIES
                .iter()
                .find(|directory| directory.join(&file).is_file())
            else {
                continue;
            };
            let dependency = format!("lib{}.so.{major}", self.dependency_stem);
            let is_dependency = |path: &PathBuf| {
                path.file_name()
                    .is_some_and(|name| name.to_string_lossy().starts_with(&dependency))
            };
            for path in list_directory(directory)
                .find(is_dependency)
                .into_iter()
                .chain([directory.join(file)])
            {
                // SAFETY: NVIDIA's libraries have no preconditions for being opened.
                let library = unsafe { Library::new(path.as_os_str()) };
                let library = library.map_err(|error| {
                    let cause = std::error::Error::source(&error)
                        .map_or(error.to_string(), ToString::to_string);
                    DeviceError::Other(format!(
                        "{} cannot be loaded from {}: {cause}",
                        self.display_name,
                        directory.display()
                    ))
                })?;
                std::mem::forget(library);
            }
            return Ok(Some(directory.clone()));
        }
        Ok(None)
    }
}

fn require_symbol(library: &Library, title: &str, name: &str) -> DeviceResult {
    // SAFETY: the address is not used.
    match unsafe { library.get::<*const ()>(name.as_bytes()) } {
        Ok(_) => Ok(()),
        Err(_) => Err(DeviceError::Other(format!(
            "the library found for {title} has no function {name}: reinstall it"
        ))),
    }
}

fn list_directory(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    directory
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// The directories searched after the system's library path: pip's packages, then conda and
/// toolkits.
static SEARCH_DIRECTORIES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let packages = query_python_path()
        .into_iter()
        .flat_map(|site| list_directory(&site.join("nvidia")));
    let named = ["CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(var_os)
        .map(PathBuf::from);
    let roots = packages
        .chain(named)
        .chain([PathBuf::from("/usr/local/cuda")])
        .filter(|root| root.is_absolute());
    roots
        .flat_map(|root| [root.join("lib"), root.join("lib64")])
        .collect()
});

/// Returns `sys.path` by running Python, which alone can locate the active environment's packages.
fn query_python_path() -> Vec<PathBuf> {
    let python =
        var_os("VIRTUAL_ENV").map_or("python3".into(), |root| Path::new(&root).join("bin/python"));
    let output = Command::new(python)
        .args(["-c", "import sys; print(*sys.path, sep='\\n')"])
        .stdin(Stdio::null())
        .output();
    let output = output.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&output)
        .lines()
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .collect()
}
