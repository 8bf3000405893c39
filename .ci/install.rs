//! Installs conda-forge packages as the sandbox does, and prints the folder of their programs.

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let packages: Vec<_> = std::env::args().skip(1).collect();
    let programs = boathook::sandbox::binaries::install(&Vec::from_iter(packages.iter().map(String::as_str))).await?;
    println!("{}", programs.display());
    Ok(())
}
