//! Finds the control plane's programs, or installs them from conda-forge into the user's cache.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rattler::install::{IndicatifReporter, Installer};
use rattler::package_cache::PackageCache;
use rattler_conda_types::{Channel, ChannelConfig, GenericVirtualPackage, MatchSpec, ParseStrictness, Subdir};
use rattler_repodata_gateway::Gateway;
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use rattler_virtual_packages::{VirtualPackage, VirtualPackageOverrides};

pub const ETCD: &str = "etcd";
pub const API_SERVER: &str = "kube-apiserver";
pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";
const PROGRAMS: [&str; 3] = [ETCD, API_SERVER, CONTROLLER_MANAGER];

/// The packages that hold `PROGRAMS`. They are pinned, so that users get what the tests ran on.
const PACKAGES: [&str; 2] = ["kubernetes-server=1.34.3", ETCD_PACKAGE];
const ETCD_PACKAGE: &str = "etcd=3.4.16";

/// The release that is tested of each supported minor version of Kubernetes, the oldest first.
pub const TESTED_VERSIONS: [&str; 6] = ["1.29.4", "1.30.3", "1.31.4", "1.32.3", "1.33.4", "1.34.3"];

/// The release that a user means by `1.31`, `v1.31` or `1.31.4`.
pub(crate) fn parse_version(text: &str) -> Result<String> {
    let version = text.strip_prefix('v').unwrap_or(text);
    let minor_of = |tested: &'static str| tested.rsplit_once('.').map_or(tested, |(minor, _)| minor);
    let release = TESTED_VERSIONS.into_iter().find_map(|tested| match version.strip_prefix(minor_of(tested))? {
        "" => Some(tested),
        patch => patch.strip_prefix('.')?.parse::<u16>().ok().map(|_| version),
    });
    release.map(str::to_owned).with_context(|| format!("give one of {}", TESTED_VERSIONS.map(minor_of).join(", ")))
}

/// The path of each of `PROGRAMS`, in the same order.
#[derive(Clone)]
pub struct ControlPlane(Vec<PathBuf>);

impl ControlPlane {
    /// Looks for each program in `$KUBEBUILDER_ASSETS` and `$PATH`, and installs the programs that are missing.
    /// envtest's assets, for example, have no controller manager.
    pub async fn find() -> Result<Self> {
        let search_path = ["KUBEBUILDER_ASSETS", "PATH"].into_iter().filter_map(std::env::var_os);
        let search_path =
            std::env::join_paths(search_path.flat_map(|list| std::env::split_paths(&list).collect::<Vec<_>>()))?;
        let current_dir = std::env::current_dir()?;
        let found = PROGRAMS.map(|name| which::which_in(name, Some(&search_path), &current_dir).ok());
        if found.iter().all(Option::is_some) {
            return Ok(Self(found.into_iter().flatten().collect()));
        }
        let hint = "cannot install the control plane; to use your own, put etcd, kube-apiserver and \
                    kube-controller-manager in $KUBEBUILDER_ASSETS";
        let installed = install(&PACKAGES).await.context(hint)?;
        Ok(Self(
            PROGRAMS.iter().zip(found).map(|(name, found)| found.unwrap_or_else(|| installed.join(name))).collect(),
        ))
    }

    /// Installs a release of Kubernetes, such as `1.30.3`, whatever programs the machine has.
    pub async fn of_version(version: &str) -> Result<Self> {
        let installed = install(&[&format!("kubernetes-server={version}"), ETCD_PACKAGE]).await.with_context(|| {
            format!("cannot install Kubernetes {version}; conda-forge is known to have {}", TESTED_VERSIONS.join(", "))
        })?;
        Ok(Self(PROGRAMS.map(|name| installed.join(name)).into()))
    }

    pub fn path(&self, program: &str) -> &Path {
        PROGRAMS.iter().zip(&self.0).find(|(name, _)| **name == program).map_or(Path::new(""), |(_, path)| path)
    }
}

/// Installs packages, unless that was done before, and returns the folder of their programs.
pub async fn install(packages: &[&str]) -> Result<PathBuf> {
    let cache = dirs::cache_dir().context("there is no cache folder: set $HOME")?.join("boathook");
    let prefix = cache.join(packages.join("_").replace('=', "-"));
    let complete_marker = prefix.join(".complete");
    if !complete_marker.exists() {
        fs::create_dir_all(&cache).with_context(|| format!("cannot make {}", cache.display()))?;
        let lock = File::create(cache.join("lock"))?;
        let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
        if !complete_marker.exists() {
            eprintln!("Installing {} from conda-forge into {}, once.", packages.join(" and "), cache.display());
            let downloads = tempfile::tempdir_in(&cache)?;
            Box::pin(solve_and_link(packages, downloads.path(), &prefix)).await?;
            fs::write(complete_marker, "")?;
        }
    }
    Ok(prefix.join("bin"))
}

async fn solve_and_link(packages: &[&str], downloads: &Path, prefix: &Path) -> Result<()> {
    let specs = packages.iter().map(|text| MatchSpec::from_str(text, ParseStrictness::Lenient));
    let specs = specs.collect::<Result<Vec<_>, _>>()?;
    let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(downloads.to_owned()));
    let platform = Subdir::current().context("conda-forge has no packages for this platform")?;
    let client = reqwest::Client::builder().no_gzip().build()?;
    let gateway = Gateway::builder().with_client(client.clone()).with_cache_dir(downloads.join("index")).finish();
    let available = gateway.query([channel], [platform, Subdir::NoArch], specs.clone()).recursive(true).await?;
    let machine = VirtualPackage::detect(&VirtualPackageOverrides::default(), None)?;
    let virtual_packages = machine.into_iter().map(GenericVirtualPackage::from).collect();
    let solution =
        resolvo::Solver.solve(SolverTask { specs, virtual_packages, ..SolverTask::from_iter(&available) })?;
    Installer::new()
        .with_download_client(client)
        .with_package_cache(PackageCache::new(downloads.join("packages")))
        .with_target_platform(platform)
        .with_reporter(IndicatifReporter::builder().finish())
        .install(prefix, solution.records)
        .await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minor_version_means_its_tested_release() {
        for (text, release) in [
            ("1.29", Some("1.29.4")),
            ("v1.34", Some("1.34.3")),
            ("1.32.2", Some("1.32.2")),
            ("1.3", None),
            ("1.28", None),
            ("1.310", None),
            ("1.31.", None),
            ("1.31.4/..", None),
            ("latest", None),
        ] {
            assert_eq!(parse_version(text).ok().as_deref(), release, "{text}");
        }
        assert!(PACKAGES[0].ends_with(TESTED_VERSIONS[TESTED_VERSIONS.len() - 1]));
    }
}
